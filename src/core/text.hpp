// Text that users wrote.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace throng {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// `text` with control characters other than newline and tab spelled out, so that a terminal does not act on them.
std::string printable(std::string_view text);

/// The candidate with the fewest edits from `word`, ignoring case. There must be one.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

/// Empty when `bytes` are not valid in `encoding`, one of iconv's names. `bytes` is left as it is.
std::optional<std::string> to_utf8(std::string& bytes, const char* encoding);

/// The bytes of a text file as UTF-8 with "\n" line ends. Takes UTF-8 and UTF-16, with or without a byte-order mark,
/// and reads anything else as Windows-1252.
std::string decode_text(std::string bytes);

}  // namespace throng
