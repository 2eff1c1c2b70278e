// The forms that a line in a file of class names can have.
#pragma once

#include <string>
#include <vector>

#include "eval/embed/text_lines.hpp"

namespace throng {

bool is_class_number(std::string_view text);
bool is_wordnet_id(std::string_view text);
bool is_class_id(std::string_view text);

/// One spelling for "Sea_Lion" and "sea lion", and for "007" and "7".
std::string plain_spelling(std::string_view name);
/// The runs of letters and digits, each in its plain spelling.
std::vector<std::string> plain_words(std::string_view text);

/// A line is a name, or a class followed by its words. Which of the two depends on the other lines and on the data.
struct ClassLine {
  std::string whole;  ///< without quotes around it, and without separators at its end
  std::string key;    ///< empty if the line has no separator, or is all in quotes
  std::string words;
  char separator = 0;
  bool is_plainly_keyed = false;  ///< its key is an id, or its separator is not as in prose
  bool has_third_column = false;

  explicit ClassLine(std::string_view line);
};

/// Throws an InputError if the line, taken as a class and its words, has more.
void refuse_third_column(const TextLines& file, int64_t line);

/// Throws an InputError for a file that can fit no data, which need not be read for that.
void check_class_lines(const TextLines& file);

}  // namespace throng
