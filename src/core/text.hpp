// Text that users wrote. ICU does all that concerns Unicode.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace throng {

constexpr std::string_view kByteOrderMark = "\uFEFF";
constexpr std::string_view kDosCodePage = "IBM437";

std::string_view trim(std::string_view text);

/// Unicode's lower case, NFC and NFD. Each may change the length, and keeps bytes that are not UTF-8 as they are.
std::string lower_case(std::string_view text);
std::string composed(std::string_view text);
std::string decomposed(std::string_view text);

/// `text` with control characters other than newline and tab spelled out, so that a terminal does not act on them.
std::string printable(std::string_view text);

/// The candidate with the fewest edits from `word`, ignoring case. There must be one.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

/// "UTF-8", "UTF-16LE" or "UTF-16BE" if ICU recognises one, with or without a byte-order mark, and else `code_page`.
std::string_view detect_encoding(std::string_view bytes, std::string_view code_page = "windows-1252");
inline bool is_utf16(std::string_view encoding) { return encoding.starts_with("UTF-16"); }

/// Bytes that are not valid in `encoding` come back unchanged, since replacing some could make two names equal.
std::string to_utf8(std::string_view bytes, std::string_view encoding);

/// A text file as UTF-8, with "\n" line ends and no byte-order mark. The encoding is detected unless it is given.
std::string decode_text(std::string_view bytes, std::string_view encoding = {});

}  // namespace throng
