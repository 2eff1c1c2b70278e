// Text tables as people save them: any common encoding and line end; tabs, semicolons, commas or spaces between the
// fields; quotes, also round line breaks; blank lines. Whether a row is a header or a title is for the caller to say.
#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.hpp"
#include "core/partition.hpp"

namespace throng {

constexpr size_t kMaxTableLineBytes = 1 << 16;

/// Reads row by row, in constant memory. The separator is the first of tab, semicolon and comma that most of the
/// leading rows hold. Without one, and in a row that lacks it, runs of white space separate.
class TableReader {
 public:
  /// `what` says in errors what the file was meant to be, as in "the pair list".
  TableReader(Path path, std::string what);

  /// From now on reads only share number `share` of the file, from its start. The `shares` have whole lines and about
  /// equally many bytes, and all use the separator of the file's leading rows.
  void keep_share(int64_t share, int64_t shares);

  /// For a table whose cells are names, which may hold anything. In the current row and from now on, only `separator`
  /// separates, only double quotes quote, and no field is trimmed. The current row may then turn out to have no field.
  void split_only_at(char separator);

  /// Moves to the next row that is not blank. False at the end.
  bool next();
  /// Trimmed and unquoted, without the empty fields that end a row. Never empty.
  const std::vector<std::string>& fields() const { return fields_; }
  /// Whether white space split this row, so that a name with spaces and no quotes lies in several fields.
  bool split_at_spaces() const { return split_at_spaces_; }
  /// The fields from `begin` up to `end` as one, with what stood between them.
  std::string joined(size_t begin, size_t end) const;
  /// The row's line in the whole file, from 1. In a later share this rereads all before it, so use it only for errors.
  int64_t line() const;

  /// Roughly the fraction of the file that has been read, for progress.
  double share_read() const;

  /// Throws an InputError: "the pair list p.txt, line 3: `problem`".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  int64_t line_start_before(int64_t offset);
  void keep_bytes(Range bytes);
  bool refill();
  size_t row_end();
  void split(std::string_view row);
  void split_exactly(std::string_view row);

  Path path_;
  std::string what_;
  std::ifstream file_;
  uintmax_t file_bytes_ = 0;
  Range kept_{0, INT64_MAX};  ///< the bytes to read; a pipe has no size
  int64_t bytes_read_ = 0;    ///< the offset of the next read
  std::string undecoded_;
  std::string_view encoding_;  ///< as detected at the start of the file
  std::string text_;
  size_t cursor_ = 0;
  int64_t line_ = 0;  ///< within the kept bytes
  char separator_ = ' ';
  bool is_exact_ = false;  ///< see split_only_at()
  bool split_at_spaces_ = true;
  std::string_view row_;
  std::vector<std::string> fields_;
  std::vector<std::string_view> gaps_;  ///< what follows each field
};

/// A whole field as a finite number. A decimal comma is taken too.
std::optional<double> parse_number(std::string_view field);
/// A whole field as an integer. "3.0", as a spreadsheet writes it, is 3.
std::optional<int64_t> parse_integer(std::string_view field);

}  // namespace throng
