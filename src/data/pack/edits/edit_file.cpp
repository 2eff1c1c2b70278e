#include "data/pack/edits/edit_file.hpp"

#include <algorithm>
#include <vector>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng::pack {
namespace {

/// In the order of EditFile::Column, and of Action.
constexpr std::array<std::string_view, 7> kColumnNames{"kind", "image", "class", "other", "score", "action", "row"};
constexpr std::array<std::string_view, 4> kActionNames{"keep", "drop", "relabel", "merge"};
constexpr int kMostTitleRows = 20;

/// In lower case, and without the spaces and apostrophes that may stand round a word.
std::string word_in(std::string_view cell) {
  constexpr std::string_view kPadding = "' \t\n";
  const size_t first = std::min(cell.find_first_not_of(kPadding), cell.size());
  return lower_case(cell.substr(first, cell.find_last_not_of(kPadding) + 1 - first));
}

}  // namespace

EditFile::EditFile(const Path& path) : table_(path, "the edits") {
  // Names may hold any separator, so the header alone shows which one the file has.
  for (int row = 0; row <= kMostTitleRows && table_.next(); ++row) {
    for (const char separator : {',', ';', '\t', '|'}) {
      table_.split_only_at(separator);
      if (try_header()) return;
    }
  }
  throw InputError(
      "the edits {} have no header with the columns action, and image or class. Start the file with a line such as "
      "image,class,other,action.",
      path.string());
}

bool EditFile::try_header() {
  std::vector<std::string> words(table_.fields().size());
  std::ranges::transform(table_.fields(), words.begin(), word_in);
  const auto has = [&](Column column) { return std::ranges::count(words, kColumnNames[column]) > 0; };
  if (!has(kAction) || (!has(kImage) && !has(kClass))) return false;
  columns_ = words.size();
  places_ = {};
  unknown_column_.clear();
  for (size_t place = 0; place < words.size(); ++place) {
    const size_t column = std::ranges::find(kColumnNames, words[place]) - kColumnNames.begin();
    if (column == kColumns) {
      if (unknown_column_.empty()) unknown_column_ = words[place];
    } else if (places_[column]) {
      table_.refuse(fmt::format("two columns are called {}. Rename the one that is not meant.", words[place]));
    } else {
      places_[column] = place;
    }
  }
  return true;
}

std::string_view EditFile::cell(Column column) const {
  const std::optional<size_t>& place = places_[column];
  if (!place || *place >= table_.fields().size() || trim(table_.fields()[*place]).empty()) return {};
  return table_.fields()[*place];
}

Action EditFile::action() const {
  const auto found = std::ranges::find(kActionNames, word_in(cell(kAction)));
  if (found != kActionNames.end()) return static_cast<Action>(found - kActionNames.begin());
  table_.refuse(
      fmt::format("{}. Write keep, drop, relabel or merge{}.",
                  cell(kAction).empty() ? "the row has no action" : fmt::format("\"{}\" is no action", cell(kAction)),
                  table_.fields().size() > columns_ ? ", and put quotes round a cell that holds the separator" : ""));
}

std::optional<EditRow> EditFile::next() {
  while (table_.next()) {
    const bool may_be_comment = table_.fields().size() == 1 || cell(kAction).empty();
    if (may_be_comment && table_.fields()[0].starts_with('#')) continue;
    // Where files were joined, a header follows. Its columns may stand in another order.
    if (std::ranges::count(kActionNames, word_in(cell(kAction))) == 0 && try_header()) continue;
    EditRow row{table_.line(), action(), cell(kImage), cell(kClass), cell(kOther)};
    if (!cell(kRow).empty()) {
      row.source_row = parse_integer(trim(cell(kRow))).value_or(EditRow::kNoRow);
      if (row.source_row < 0) table_.refuse(fmt::format("\"{}\" is no row. Write a whole number from 0.", cell(kRow)));
    }
    check(row);
    return row;
  }
  return std::nullopt;
}

void EditFile::check(const EditRow& row) const {
  if (row.image.empty() && row.own_class.empty()) table_.refuse("the row names no image and no class. Name one.");
  if (row.action == Action::kRelabel && row.image.empty()) {
    table_.refuse("relabel needs an image. Name one, or write merge to move the whole class.");
  }
  if (row.action == Action::kMerge && !row.image.empty()) {
    table_.refuse("merge moves a whole class. Write relabel to move this image alone, or else clear the image's cell.");
  }
  if (row.action == Action::kMerge && row.own_class.empty()) {
    table_.refuse("merge needs a class. Name it in the column class.");
  }
  if ((row.action == Action::kRelabel || row.action == Action::kMerge) && row.other.empty()) {
    table_.refuse(fmt::format("{} needs a class to go to. Name it in the column other.", word_in(cell(kAction))));
  }
  if (row.action != Action::kDrop || !row.image.empty()) return;
  // The whole class goes, which must not come of a column that was lost or renamed.
  if (const std::string kind = word_in(cell(kKind));
      kind == "mislabelled" || kind == "outlier" || kind == "duplicate") {
    table_.refuse(
        fmt::format("a row of the kind {} names no image. Name one, or clear the kind to drop the whole class.", kind));
  }
  if (!places_[kImage] && !unknown_column_.empty()) {
    table_.refuse(fmt::format(
        "no column is called image, so the whole class would go. If \"{}\" or another column holds images, call it "
        "image. Otherwise add an empty column of that name.",
        unknown_column_));
  }
}

}  // namespace throng::pack
