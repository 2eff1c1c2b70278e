#include "eval/embed/caption_file.hpp"

#include <set>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "formats/images/image.hpp"

namespace throng {
namespace {

constexpr std::string_view kCure =
    "--side text takes a text file with a caption on each line, or a set that `throng pack --captions` has made.";

void refuse_by_name(const Path& path) {
  static const std::set<std::string> kOtherFormats{".csv", ".tsv", ".json", ".jsonl", ".parquet", ".tar", ".zip"};
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    throw InputError("{} is a folder, and is not packed. {}", path.string(), kCure);
  }
  if (kOtherFormats.contains(lower_case(path.extension().string())) || named_like_image(path.filename().string())) {
    throw InputError("{} is not named like plain text. {}", path.string(), kCure);
  }
}

/// Captions from the web are sometimes file names, so a few such lines prove nothing.
void refuse_list_of_images(const TextLines& lines) {
  int64_t paths = 0;
  int64_t example = 0;
  for (int64_t index = 0; index < lines.size(); ++index) {
    const std::string_view line = lines.texts[index];
    if (!named_like_image(line.substr(0, line.find_first_of("\t,;#")))) continue;
    if (paths++ == 0) example = index;
  }
  if (2 * paths < lines.size()) return;
  throw InputError("{} lists images, as in line {}: {}. {}", lines.file, lines.numbers[example],
                   in_quotes(lines.texts[example]), kCure);
}

}  // namespace

TextLines read_caption_file(const Path& path, const Communicator& ranks) {
  ranks.agree_on_root([&] { refuse_by_name(path); });
  TextLines lines = TextLines::read(path, "captions", ranks);
  ranks.agree_on_root([&] { refuse_list_of_images(lines); });
  log_info("{} has {} captions, one a line. The first is {}.", lines.file, lines.size(), in_quotes(lines.texts[0]));
  if (const int64_t blank = lines.numbers.back() - lines.size(); blank > 0) {
    log_warning("{} blank lines of {} get no row, so rows and lines are numbered differently.", blank, lines.file);
  }
  return lines;
}

}  // namespace throng
