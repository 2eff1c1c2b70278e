#include "formats/text/cleaner.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace throng::tokenizing {
namespace {

// Without these two limits, "&amp;amp;amp;..." and a letter with endless accents would take quadratic time.
constexpr int kMostRepairs = 32;
constexpr int kMostMarks = 256;
// Repairs lengthen a text threefold at most. With damaged tables, each could double it.
constexpr size_t kMostGrowth = 8;

bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
bool is_ascii_capital(char byte) { return byte >= 'A' && byte <= 'Z'; }
bool is_ascii_letter(char byte) { return is_ascii_capital(byte) || (byte >= 'a' && byte <= 'z'); }

/// Most captions are, and have nothing to repair.
bool is_plain_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return byte >= ' ' && byte <= '~' && byte != '&'; });
}

}  // namespace

Cleaner::Cleaner(const Json& definition)
    : entities_(definition),
      replacements_(definition, "replacements"),
      punctuation_(definition, "punctuation"),
      named_(definition, "named"),
      controls_(definition, "controls"),
      digits_(definition, "digits"),
      spaces_(definition, "spaces"),
      lowers_case_(definition.at("lower_case").get<bool>()) {}

std::string Cleaner::clean(std::string_view text) const {
  const bool is_plain = is_plain_ascii(text);
  std::string cleaned =
      is_plain ? std::string(text) : entities_.undo_all(entities_.undo_all(repair_lines(valid_utf8(text))));
  cleaned = with_single_spaces(punctuation_.applied_to(cleaned));
  if (!lowers_case_) return cleaned;
  if (!is_plain) return convert_named(cleaned, lower_case);
  for (char& byte : cleaned) byte = is_ascii_capital(byte) ? static_cast<char>(byte - 'A' + 'a') : byte;
  return cleaned;
}

std::string Cleaner::repair_lines(std::string_view text) const {
  std::string repaired;
  bool may_be_html = false;  // from the first line with a "<" on, ftfy leaves the entities for a browser
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    may_be_html = may_be_html || line.find('<') != std::string_view::npos;
    repaired += repair_line(line, !may_be_html);
    text.remove_prefix(line.size());
  }
  return repaired;
}

/// One repair may uncover the need for another, so they go round until nothing changes.
std::string Cleaner::repair_line(std::string_view line, bool undo_entities) const {
  std::string text(line);
  for (int round = 0; round < kMostRepairs && text.size() <= kMostGrowth * line.size(); ++round) {
    std::string repaired = replacements_.applied_to(undo_entities ? entities_.undo_closed(text) : text);
    repaired = convert_named(controls_.removed_from(without_terminal_escapes(repaired)), composed);
    if (repaired == text) break;
    text = std::move(repaired);
  }
  return text;
}

/// Such as "\x1b[1;31m", which makes a terminal's text red.
std::string Cleaner::without_terminal_escapes(std::string_view text) const {
  constexpr std::string_view kOpening = "\x1b[";
  std::string result;
  for (size_t start = text.find(kOpening); start != std::string_view::npos; start = text.find(kOpening)) {
    size_t end = digits_.end_of_run(text, start + kOpening.size());
    while (end < text.size() && text[end] == ';') end = digits_.end_of_run(text, end + 1);
    const bool is_escape = end < text.size() && is_ascii_letter(text[end]);
    result += text.substr(0, is_escape ? start : end);
    text.remove_prefix(is_escape ? end + 1 : end);
  }
  result += text;
  return result;
}

/// One space between words, and none around them.
std::string Cleaner::with_single_spaces(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  for (size_t start = spaces_.end_of_run(text, 0); start < text.size();) {
    size_t end = start;
    for (size_t next = start; next < text.size() && !spaces_.has(next_code_point(text, next));) end = next;
    if (!result.empty()) result += ' ';
    result += text.substr(start, end - start);
    start = spaces_.end_of_run(text, end);
  }
  return result;
}

/// Applies ICU's NFC or lower case as the importer's Python would. To that, a character from a later Unicode has no
/// case and combines with nothing, so ICU gets only the stretches between such characters.
std::string Cleaner::convert_named(std::string_view text, std::string (*convert)(std::string_view)) const {
  std::string result;
  size_t converted = 0;
  int marks = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char32_t character = next_code_point(text, at);
    marks = !is_ascii(text[start]) && combines_backwards(character) ? marks + 1 : 0;
    if (!named_.has(character)) {
      result += convert(text.substr(converted, start - converted));
      result += text.substr(start, at - start);
    } else if (marks == kMostMarks) {
      result += convert(text.substr(converted, at - converted));
    } else {
      continue;
    }
    converted = at;
    marks = 0;
  }
  return result + convert(text.substr(converted));
}

}  // namespace throng::tokenizing
