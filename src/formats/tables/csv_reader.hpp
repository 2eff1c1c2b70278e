// Tables whose cells are free text, read as pandas reads them. TableReader is for names and numbers: it guesses at
// quotes and encodings row by row, which would change a text without saying so.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/units.hpp"
#include "formats/bytes/plain_file.hpp"

namespace throng {

constexpr int64_t kMaxCsvRowBytes = 16 * kMiB;

/// Whether a file starts with UTF-8's byte-order mark, or is valid UTF-8 to its end.
bool is_utf8_file(const Path& path);

/// Reads row by row, in constant memory. A field that starts with a double quote runs to the next single one, and may
/// hold separators, line breaks and doubled quotes. No other character is special, and no word stands for "missing".
class CsvReader {
 public:
  /// UTF-16 is recognised. Any other file's fields are converted from `encoding`, or if that is empty left as they are.
  CsvReader(const Path& path, char separator, std::string encoding = {});

  /// Moves to the next row that is not blank. False at the end.
  bool next();
  /// Reads the present row again, and lets no quote run past the end of its line.
  void cut_at_line_end();
  /// Unquoted, and not trimmed.
  const std::vector<std::string>& fields() const { return fields_; }
  /// Whether a field of this row opens a quote that nothing closes at the end of a field. The quote was then taken as
  /// an ordinary character, so that it does not swallow the rows that follow.
  bool has_open_quote() const { return has_open_quote_; }
  /// Whether this row was converted from `encoding` although it is UTF-8, and more than ASCII.
  bool was_utf8_already() const;
  /// Where the row starts, from 1.
  int64_t line() const { return line_; }
  /// Roughly the fraction of the file that has been read, for progress.
  double share_read() const;

 private:
  /// Whether text_ reaches `at`, after more of the file has been read if need be.
  bool has(size_t at) { return at < text_.size() || read_up_to(at); }
  bool holds(size_t at, char letter) { return has(at) && text_[at] == letter; }
  bool read_up_to(size_t at);
  size_t after_spaces(size_t at);
  bool ends_field(size_t at);
  void take_quoted(std::string& field, bool may_span_lines);
  void read_row(bool may_span_lines);

  Path path_;
  PlainFile file_;
  char separator_;
  std::string encoding_;
  std::string_view utf16_;  ///< which of its two forms the file has, or empty
  int64_t bytes_read_ = 0;
  std::string text_;
  size_t row_begin_ = 0;  ///< this and the next are places in text_
  size_t cursor_ = 0;
  int64_t line_ = 0;
  int64_t next_line_ = 1;
  std::vector<std::string> fields_;
  bool has_open_quote_ = false;
};

}  // namespace throng
