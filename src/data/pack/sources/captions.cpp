#include "data/pack/sources/captions.hpp"

#include <algorithm>
#include <array>

#include "core/encodings.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/bytes/plain_file.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

// A bad sample waits in the spool as a line of text, so the start of its reason is what tells the faults apart.
constexpr std::string_view kMissing = "it has no caption";
constexpr std::string_view kEmpty = "its caption is empty";
constexpr std::string_view kOverlong = "its caption is longer than the limit";
constexpr std::string_view kNotUtf8 = "its caption is not UTF-8";

constexpr size_t kMostBytesShown = 60;

[[noreturn]] void refuse(std::string_view reason, std::string_view detail) {
  if (detail.empty()) throw InputError("{}", reason);
  throw InputError("{} ({})", reason, detail);
}

[[noreturn]] void refuse_length(std::string_view detail) {
  refuse(fmt::format("{} of {} bytes", kOverlong, kMaxCaptionBytes), detail);
}

/// What a file is to be converted from, or empty. The `stated` encoding yields to one that the file itself shows.
std::string_view encoding_of(std::string_view bytes, std::string_view stated) {
  // Any bytes after a byte-order mark pass for UTF-16, so it takes a zero byte too, as in a space or a Latin letter.
  const bool has_zero = bytes.find('\0') != std::string_view::npos;
  if (const std::string_view detected = has_zero ? detect_encoding(bytes) : ""; is_utf16(detected)) return detected;
  if (stated.empty() || bytes.starts_with(kByteOrderMark)) return {};
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    return lower_case(stated).starts_with("utf") ? stated : std::string_view();
  }
  // UTF-32 with its zeros, and ISO-2022 with its escapes, may be valid UTF-8 in form.
  const bool is_utf8 = is_valid_utf8(bytes) && !has_zero && bytes.find('\x1B') == std::string_view::npos;
  return is_utf8 ? std::string_view() : stated;
}

}  // namespace

void CaptionFaults::count(std::string_view problem) {
  missing += problem.starts_with(kMissing) ? 1 : 0;
  empty += problem.starts_with(kEmpty) ? 1 : 0;
  overlong += problem.starts_with(kOverlong) ? 1 : 0;
  not_utf8 += problem.starts_with(kNotUtf8) ? 1 : 0;
}

std::string CaptionFaults::describe() const {
  return fmt::format("{} missing, {} empty, {} overlong, {} not UTF-8", missing, empty, overlong, not_utf8);
}

std::string checked_caption(std::optional<std::string_view> text, std::string_view detail) {
  if (!text) refuse(kMissing, detail);
  const std::string_view caption = trim_unicode(*text);
  if (caption.empty()) refuse(kEmpty, detail);
  if (std::ssize(caption) > kMaxCaptionBytes) refuse_length(detail);
  if (!is_valid_utf8(caption)) {
    refuse(fmt::format("{}; save it so, or name a text file's encoding, as in --encoding windows-1252", kNotUtf8),
           detail);
  }
  return std::string(caption);
}

std::string caption_in_file(std::string_view bytes, const CaptionOptions& options) {
  if (std::ssize(bytes) > kMaxCaptionFileBytes) refuse_length({});
  const std::string_view encoding = encoding_of(bytes, options.encoding);
  const std::string text = encoding.empty() ? std::string(bytes) : to_utf8(bytes, encoding);
  return checked_caption(std::string_view(text).substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
}

std::string caption_beside(const Path& image, const CaptionOptions& options) {
  for (const char* extension : {".txt", ".TXT"}) {
    for (const Path& file : {Path(image.string() + extension), Path(image).replace_extension(extension)}) {
      if (std::error_code ignored; std::filesystem::exists(file, ignored)) {
        return caption_in_file(PlainFile(file).read(0, kMaxCaptionFileBytes + 1), options);
      }
    }
  }
  return checked_caption(std::nullopt, "there is no .txt file beside it");
}

bool is_caption_file(std::string_view name) { return name.ends_with(".txt") || name.ends_with(".TXT"); }

std::vector<size_t> named_like_captions(const std::vector<std::string>& names) {
  static constexpr std::array kNames{"caption",  "captions", "title",       "text",     "txt",
                                     "sentence", "prompt",   "description", "alt_text", "comment"};
  std::vector<size_t> found;
  for (size_t column = 0; column < names.size(); ++column) {
    if (std::ranges::count(kNames, lower_case(trim(names[column]))) > 0) found.push_back(column);
  }
  return found;
}

std::vector<size_t> columns_called(const std::string& wanted, const std::vector<std::string>& names, size_t count) {
  std::vector<size_t> found;
  for (size_t column = 0; column < names.size(); ++column) {
    if (lower_case(trim(names[column])) == lower_case(wanted)) found.push_back(column);
  }
  const int64_t number = parse_integer(wanted).value_or(0);
  if (found.empty() && number >= 1 && static_cast<size_t>(number) <= count) found.push_back(number - 1);
  return found;
}

std::string shown_caption(std::string_view caption) {
  std::string start(utf8_prefix(caption, kMostBytesShown));
  const bool is_cut = start.size() < caption.size();
  std::ranges::replace_if(start, [](char letter) { return letter == '\n' || letter == '\r' || letter == '\t'; }, ' ');
  return fmt::format("\"{}{}\"", printable(start), is_cut ? "..." : "");
}

}  // namespace throng::pack
