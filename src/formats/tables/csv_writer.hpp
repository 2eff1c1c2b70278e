// Tables for people, who open them in spreadsheets. A spreadsheet runs a cell that looks like a formula, and rewrites
// one that looks like a number or a date, so such text is written after an apostrophe.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>

#include "formats/bytes/plain_file.hpp"

namespace throng {

/// `text`, after an apostrophe if a spreadsheet might not keep it as it is, or if it starts with one itself.
std::string guard_cell(std::string_view text);
/// Undoes guard_cell(). A cell whose apostrophe a spreadsheet has dropped comes back as it is.
std::string_view unguard_cell(std::string_view cell);

/// A field as it stands in the file.
struct CsvField {
  // NOLINTBEGIN(google-explicit-constructor): a row is written as a plain list of its values
  CsvField(std::string_view text);
  CsvField(const std::string& text) : CsvField(std::string_view(text)) {}
  CsvField(const char* text) : CsvField(std::string_view(text)) {}
  CsvField(std::integral auto number) : written(std::to_string(number)) {}
  /// With six decimals, or empty if it is not finite.
  CsvField(double number);
  // NOLINTEND(google-explicit-constructor)

  std::string written;
};

/// The fields with commas between them, and the line's end.
std::string csv_row(std::initializer_list<CsvField> fields);

/// Writes UTF-8 on one rank, in constant memory.
class CsvWriter {
 public:
  CsvWriter(const Path& path, std::initializer_list<CsvField> header);

  void add(std::initializer_list<CsvField> fields) { add_rows(csv_row(fields)); }
  /// Takes what csv_row() made, as on another rank.
  void add_rows(std::string_view rows);
  /// Call it at the end. Excel reads other text than ASCII rightly only after a byte-order mark, which is a nuisance to
  /// scripts, so only a file with such text gets one.
  void close();

 private:
  Path path_;
  PlainFile file_;
  std::string unwritten_;
  bool is_ascii_ = true;
};

}  // namespace throng
