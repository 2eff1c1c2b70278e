#include "eval/zero_shot/class_line.hpp"

#include <algorithm>
#include <cctype>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

constexpr std::string_view kSeparators = "\t,;: ";
constexpr size_t kNowhere = std::string_view::npos;

std::string_view first_field(std::string_view text) { return text.substr(0, text.find_first_of(kSeparators)); }

/// Prose has no tabs, and a space after its commas.
bool has_columns(std::string_view text) {
  for (size_t at = 0; at + 1 < text.size(); ++at) {
    if (text[at] == '\t' || ((text[at] == ',' || text[at] == ';') && text[at + 1] != ' ')) return true;
  }
  return false;
}

/// As in "- dog" and "1. dog".
bool has_list_mark(std::string_view line) {
  const std::string_view mark = line.substr(0, line.find_first_of("\t "));
  if (mark == "-" || mark == "*" || mark == "\u2022") return true;
  return (mark.ends_with('.') || mark.ends_with(')')) && is_class_number(mark.substr(0, mark.size() - 1));
}

}  // namespace

bool is_class_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == kNowhere;
}

bool is_wordnet_id(std::string_view text) {
  return text.size() == 9 && text[0] == 'n' && is_class_number(text.substr(1));
}

bool is_class_id(std::string_view text) { return is_class_number(text) || is_wordnet_id(text); }

std::string plain_spelling(std::string_view name) {
  if (is_class_number(name)) name.remove_prefix(std::min(name.find_first_not_of('0'), name.size() - 1));
  std::string plain = composed(lower_case(name));
  std::ranges::replace(plain, '_', ' ');
  return plain;
}

std::vector<std::string> plain_words(std::string_view text) {
  const auto is_letter = [](unsigned char byte) { return byte >= 0x80 || std::isalnum(byte) != 0; };
  std::vector<std::string> words;
  for (size_t start = 0, end = 0; start < text.size(); start = ++end) {
    while (end < text.size() && is_letter(text[end])) ++end;
    if (end > start) words.push_back(plain_spelling(text.substr(start, end - start)));
  }
  return words;
}

ClassLine::ClassLine(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(kSeparators) + 1);
  whole = without_quotes(line);
  // A spreadsheet also puts quotes around a cell that holds both a class and its words.
  if (whole != line && !is_class_id(first_field(whole)) && whole.find('\t') == kNowhere) return;
  line = whole;

  // Names have spaces too, so only an id ends at one.
  size_t end = first_field(line).size();
  if (!is_class_id(line.substr(0, end)))
    end = line.find('\t') != kNowhere ? line.find('\t') : line.find_first_of(",;:");
  const size_t start = line.find_first_not_of(kSeparators, end);
  if (start == kNowhere) return;
  const std::string_view gap = line.substr(end, start - end);
  const std::string_view rest = line.substr(start);
  key = without_quotes(trim(line.substr(0, end)));
  words = without_quotes(rest);
  separator = gap.find_first_not_of(' ') == kNowhere ? ' ' : gap[gap.find_first_not_of(' ')];
  is_plainly_keyed = is_class_id(key) || separator == '\t' || !gap.ends_with(' ');

  if (words != rest) return;
  const bool is_separated_again = separator == ' ' ? is_class_number(first_field(rest)) && first_field(rest) != rest
                                                   : rest.find(separator) != kNowhere;
  has_third_column = is_separated_again || has_columns(rest) ||
                     (first_field(rest) != rest && std::ranges::any_of(plain_words(rest), is_wordnet_id));
}

void refuse_third_column(const TextLines& file, int64_t line) {
  if (!ClassLine(file.texts[line]).has_third_column) return;
  throw InputError(
      "{} has more than two columns: {}. Keep only the class and its words. Words in quotes are taken as they are.",
      file.locate(line), in_quotes(file.texts[line]));
}

void check_class_lines(const TextLines& file) {
  if (file.texts[0].starts_with('{') || file.texts[0].starts_with('[')) {
    throw InputError("{} looks like JSON or a program's list. Write one class a line, and nothing else.", file.file);
  }
  if (file.size() < 2) {
    throw InputError("{} names one class, so there is nothing to choose. Write one class a line.", file.file);
  }
  int64_t marked = 0;
  for (int64_t line = 0; line < file.size(); ++line) {
    const ClassLine parts(file.texts[line]);
    if (parts.whole.empty()) throw InputError("{} has no name. Remove the line.", file.locate(line));
    if (parts.is_plainly_keyed) refuse_third_column(file, line);
    marked += has_list_mark(file.texts[line]) ? 1 : 0;
    if (2 * marked <= file.size()) continue;
    throw InputError("{} is {}, and the marks of such a list would go into the prompts. Remove them.",
                     file.locate(line), in_quotes(file.texts[line]));
  }
}

}  // namespace throng
