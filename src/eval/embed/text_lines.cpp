#include "eval/embed/text_lines.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

/// Every rank holds the file.
constexpr int64_t kMostFileBytes = 256 * kMiB;
constexpr size_t kMostBytesQuoted = 80;
/// Editors do not show these. The second is DOS's end of a file, and the third starts each of several joined files.
constexpr std::string_view kInvisible[] = {"\u00A0", "\x1A", kByteOrderMark, "\u200B"};

std::string_view without_blanks(std::string_view line) {
  for (size_t before = SIZE_MAX; line.size() < before;) {
    before = line.size();
    line = trim(line);
    for (const std::string_view blank : kInvisible) {
      if (line.starts_with(blank)) line.remove_prefix(blank.size());
      if (line.ends_with(blank)) line.remove_suffix(blank.size());
    }
  }
  return line;
}

bool is_control_code(unsigned char byte) { return byte < '\t'; }

}  // namespace

TextLines TextLines::parse(std::string_view bytes, const std::string& file, std::string_view what) {
  const std::string decoded = decode_text(bytes);
  TextLines lines{.file = file};
  std::string_view rest = decoded;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find('\n'), rest.size());
    const std::string_view line = without_blanks(rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
    if (std::ranges::any_of(line, is_control_code)) {
      throw InputError("{} is not plain text: line {} has binary data. Save the {} as text, one a line.", file, number,
                       what);
    }
    if (std::ssize(line) > kMaxCaptionBytes) {
      throw InputError("{}, line {} has {} bytes, and the limit is {}. Write the {} one a line.", file, number,
                       line.size(), kMaxCaptionBytes, what);
    }
    if (line.find_first_not_of(",;\t ") == std::string_view::npos) continue;  // as a spreadsheet saves an empty row
    lines.texts.push_back(line);
    lines.numbers.push_back(number);
  }
  if (lines.size() == 0) throw InputError("{} is empty. Write the {} into it, one a line.", file, what);
  return lines;
}

TextLines TextLines::read(const Path& path, std::string_view what, const Communicator& ranks) {
  std::string bytes;
  ranks.agree_on_root([&] { bytes = read_file(path, fmt::format("the file of {}", what), kMostFileBytes); });
  bytes = ranks.broadcast(std::move(bytes));
  TextLines lines;
  ranks.agree([&] { lines = parse(bytes, path.string(), what); });
  return lines;
}

std::string TextLines::locate(int64_t index) const { return fmt::format("{}, line {}", file, numbers[index]); }

std::string TextLines::unquoted(int64_t index) const {
  const std::string_view line = texts[index];
  const std::string_view item = line.ends_with(',') ? line.substr(0, line.size() - 1) : line;
  const std::string bare = without_quotes(item);
  return bare == item ? std::string(line) : bare;
}

std::string without_quotes(std::string_view text) {
  if (text.size() < 2 || text.front() != text.back() || (text.front() != '"' && text.front() != '\'')) {
    return std::string(text);
  }
  std::string bare;
  for (size_t at = 1; at + 1 < text.size(); ++at) {
    bare += text[at];
    if (text[at] != text.front()) continue;
    ++at;
    // A lone quote inside shows that the outer two are no pair, as in `"Up" and "Cars"`.
    if (at + 1 == text.size() || text[at] != text.front()) return std::string(text);
  }
  return std::string(trim(bare));
}

std::string in_quotes(std::string_view text) {
  size_t shown = std::min(text.size(), kMostBytesQuoted);
  while (shown > 0 && shown < text.size() && (text[shown] & 0xC0) == 0x80) --shown;  // a character stays whole
  std::string line = printable(text.substr(0, shown));
  std::ranges::replace(line, '\n', ' ');
  return fmt::format("\"{}{}\"", line, shown < text.size() ? "..." : "");
}

}  // namespace throng
