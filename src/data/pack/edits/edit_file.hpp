// Reads a table of edits, as `audit` writes it, a spreadsheet saves it or a user types it. docs/editing-sets.md has the
// columns.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/tables/table.hpp"

namespace throng::pack {

enum class Action : int8_t { kKeep, kDrop, kRelabel, kMerge };

/// The names are cells as they stand in the file, or empty. They last until the next row is read.
struct EditRow {
  static constexpr int64_t kNoRow = -1;

  int64_t line = 0;
  Action action = Action::kKeep;
  std::string_view image;
  std::string_view own_class;
  std::string_view other;
  int64_t source_row = kNoRow;  ///< tells images of one name and class apart
};

/// It refuses a row that lacks what its action needs, and knows nothing of the data set.
class EditFile {
 public:
  /// Reads up to the header.
  explicit EditFile(const Path& path);

  std::optional<EditRow> next();

 private:
  enum Column : uint8_t { kKind, kImage, kClass, kOther, kScore, kAction, kRow, kColumns };

  bool try_header();
  std::string_view cell(Column column) const;
  Action action() const;
  void check(const EditRow& row) const;

  TableReader table_;
  std::array<std::optional<size_t>, kColumns> places_;  ///< where each column stands in a row
  size_t columns_ = 0;
  std::string unknown_column_;  ///< the first that the header has, or empty
};

}  // namespace throng::pack
