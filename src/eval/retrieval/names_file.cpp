#include "eval/retrieval/names_file.hpp"

#include <algorithm>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/archives/archive.hpp"
#include "formats/bytes/mapped_file.hpp"
#include "formats/tables/csv_writer.hpp"
#include "formats/tables/table.hpp"

namespace throng {
namespace {

constexpr int64_t kRowsBetweenMarks = 64;
constexpr int64_t kRowsBetweenReleases = 1 << 18;
constexpr int64_t kMostRowsChecked = 256;

struct Row {
  std::string name;
  std::string class_name;
  std::string number;
  std::string check;
};

struct Layout {
  char separator = ',';
  int number_column = -1;  ///< this and the next are -1 if there is none
  int check_column = -1;
};

/// Removes a field and its separator from the front of `text`, and leaves a line's end.
std::string take_field(std::string_view& text, char separator) {
  std::string field;
  for (bool is_first = true; text.starts_with('"'); is_first = false) {
    const size_t close = std::min(text.find('"', 1), text.size());
    field.append(is_first ? "" : "\"").append(text.substr(1, close - 1));
    text.remove_prefix(std::min(close + 1, text.size()));
  }
  const size_t end = std::min(text.find_first_of(std::string{separator, '\r', '\n'}), text.size());
  field += text.substr(0, end);
  text.remove_prefix(end < text.size() && text[end] == separator ? end + 1 : end);
  return std::string(unguard_cell(field));
}

bool is_at_line_end(std::string_view text) { return text.empty() || text.front() == '\r' || text.front() == '\n'; }

void skip_line_ends(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of("\r\n"), text.size()));
}

/// Removes a row, with any further fields and blank lines, from the front of `text`.
Row take_row(std::string_view& text, const Layout& layout) {
  Row row{.name = take_field(text, layout.separator), .class_name = take_field(text, layout.separator)};
  for (int column = 2; !is_at_line_end(text); ++column) {
    const std::string field = take_field(text, layout.separator);
    if (column == layout.number_column) row.number = field;
    if (column == layout.check_column) row.check = field;
  }
  skip_line_ends(text);
  return row;
}

/// Removes the header, if there is one. A spreadsheet may have changed the separator.
std::optional<Layout> take_header(std::string_view& text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  for (const char separator : {',', ';', '\t'}) {
    std::string_view rest = text;
    if (take_field(rest, separator) != "name" || take_field(rest, separator) != "class") continue;
    Layout layout{separator};
    for (int column = 2; !is_at_line_end(rest); ++column) {
      const std::string title = take_field(rest, separator);
      if (title == "row") layout.number_column = column;
      if (title == "check") layout.check_column = column;
    }
    skip_line_ends(text = rest);
    return layout;
  }
  return std::nullopt;
}

/// As `pack` orders classes: whole numbers by value, and then text by its bytes.
auto class_order(std::string_view name) {
  const bool is_number = name.find_first_not_of("0123456789") == std::string_view::npos;
  const std::string_view digits = name.substr(std::min(name.find_first_not_of('0'), name.size()));
  return is_number ? std::tuple(digits.size(), digits, name) : std::tuple(size_t{SIZE_MAX}, name, name);
}

/// Unlike a TableReader, it can start at any row.
class NamesTable {
 public:
  explicit NamesTable(const Path& path) : file_(path, "the names") {
    std::string_view text = file_.bytes();
    const std::optional<Layout> layout = take_header(text);
    if (!layout) {
      throw InputError("{} does not start with the header name,class in UTF-8. Mend it, or remove it.", path.string());
    }
    layout_ = *layout;
    for (; !text.empty(); ++rows_) {
      if (rows_ % kRowsBetweenMarks == 0) marks_.push_back(file_.bytes().size() - text.size());
      Row row = take_row(text, layout_);
      if (layout_.number_column >= 0 && !first_misplaced_ && parse_integer(trim(row.number)) != rows_) {
        first_misplaced_ = rows_;
      }
      if (!row.class_name.empty()) labels_.try_emplace(std::move(row.class_name));
      if (rows_ % kRowsBetweenReleases == 0) file_.release_pages();
      beat();
    }
    for (const auto& [name, label] : labels_) class_names_.push_back(name);
    std::ranges::sort(class_names_, {}, class_order);
    for (int64_t label = 0; label < std::ssize(class_names_); ++label) labels_[class_names_[label]] = label;
  }

  const Path& path() const { return file_.path(); }
  int64_t rows() const { return rows_; }
  bool has_checks() const { return layout_.check_column >= 0; }
  /// The first row whose column `row` gives another number.
  std::optional<int64_t> first_misplaced() const { return first_misplaced_; }
  const std::vector<std::string>& class_names() const { return class_names_; }
  int64_t label_of(const Row& row) const { return row.class_name.empty() ? -1 : labels_.at(row.class_name); }

  std::vector<Row> read(Range rows) const {
    std::vector<Row> found;
    if (rows.empty()) return found;
    std::string_view text = file_.bytes().substr(marks_.at(rows.begin / kRowsBetweenMarks));
    for (int64_t skipped = 0; skipped < rows.begin % kRowsBetweenMarks; ++skipped) take_row(text, layout_);
    while (std::ssize(found) < rows.size()) found.push_back(take_row(text, layout_));
    file_.release_pages();
    return found;
  }

 private:
  MappedFile file_;
  Layout layout_;
  std::optional<int64_t> first_misplaced_;
  int64_t rows_ = 0;
  std::vector<size_t> marks_;  ///< the byte at which every kRowsBetweenMarks-th row starts
  std::vector<std::string> class_names_;
  std::unordered_map<std::string, int64_t> labels_;
};

/// The array `names`, `labels` or `class_names` of a table.
class TableArray final : public StoredArrayReader {
 public:
  TableArray(const NamesTable& table, std::string name) : table_(table), name_(std::move(name)) {}

  ElementKind kind() const override { return name_ == "labels" ? ElementKind::kWideInteger : ElementKind::kText; }

  void read(Range rows, Buffer to) const override {
    require(name_ == "labels" && to.type == DType::kInt64, "only a names file's labels must be read as numbers");
    std::ranges::transform(table_.read(rows), to.as<int64_t>(),
                           [this](const Row& row) { return table_.label_of(row); });
  }

  std::vector<std::string> texts() const override {
    return name_ == "class_names" ? table_.class_names() : texts({0, table_.rows()});
  }

  std::vector<std::string> texts(Range rows) const override {
    const std::vector<std::string>& classes = table_.class_names();
    if (name_ == "class_names") return {classes.begin() + rows.begin, classes.begin() + rows.end};
    std::vector<std::string> names;
    for (Row& row : table_.read(rows)) names.push_back(std::move(row.name));
    return names;
  }

  std::set<Path> linked_files() const override { return {table_.path()}; }

 private:
  const NamesTable& table_;
  std::string name_;
};

void require_order(const NamesTable& table, const Path& npy) {
  const std::optional<int64_t> row = table.first_misplaced();
  if (!row) return;
  throw InputError(
      "{} is not in the order of {}: where row {} belongs, its column row says \"{}\". Sort it by that column. If both "
      "were reordered alike, delete the column.",
      table.path().string(), npy.string(), *row, printable(table.read({*row, *row + 1})[0].number));
}

/// Tests evenly spaced rows, with the first and the last.
void require_same_values(const NamesTable& table, const ArrayFile& matrix, const Path& npy) {
  std::vector<float> values(matrix.shapes().at("")[1]);
  const std::unique_ptr<StoredArrayReader> reader = matrix.open("");
  if (values.empty() || reader->kind() == ElementKind::kText) return;  // refused later, with the better reason
  const int64_t count = std::min(table.rows(), kMostRowsChecked);
  for (int64_t sample = 0; sample < count; ++sample) {
    const int64_t row = sample * (table.rows() - 1) / std::max<int64_t>(count - 1, 1);
    reader->read({row, row + 1}, host_buffer(values, std::ssize(values)));
    if (row_check(values) == table.read({row, row + 1})[0].check) continue;
    throw InputError(
        "{} was written for other embeddings than {} holds: row {} fails its check. Write both again, or remove the "
        "names. If the rows were only converted, and are still the same images in order, delete the column check.",
        table.path().string(), npy.string(), row);
  }
}

class NamedMatrix final : public ArrayFile {
 public:
  NamedMatrix(std::unique_ptr<ArrayFile> matrix, const Path& npy)
      : matrix_(std::move(matrix)), table_(names_file_of(npy)) {
    if (const int64_t rows = matrix_->shapes().at("")[0]; rows != table_.rows()) {
      throw InputError("{} has {} rows, but {} names {}. Write both again, or remove the names.", npy.string(), rows,
                       table_.path().string(), table_.rows());
    }
    require_order(table_, npy);
    if (table_.has_checks()) require_same_values(table_, *matrix_, npy);
  }

  Shapes shapes() const override {
    Shapes shapes = matrix_->shapes();
    shapes["names"] = {table_.rows()};
    if (table_.class_names().empty()) return shapes;
    shapes["labels"] = {table_.rows()};
    shapes["class_names"] = {std::ssize(table_.class_names())};
    return shapes;
  }
  char separator() const override { return matrix_->separator(); }

  std::unique_ptr<StoredArrayReader> open(const std::string& name) const override {
    return name.empty() ? matrix_->open(name) : std::make_unique<TableArray>(table_, name);
  }
  Path names_file() const override { return table_.path(); }

 private:
  std::unique_ptr<ArrayFile> matrix_;
  NamesTable table_;
};

}  // namespace

Path names_file_of(const Path& npy) { return npy.string() + ".names.csv"; }

std::string row_check(std::span<const float> values) {
  // The letter stops a spreadsheet from taking it for a number.
  return fmt::format("x{:08x}", zip_crc({reinterpret_cast<const char*>(values.data()), values.size_bytes()}));
}

bool is_names_file(const Path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const MappedFile file(path, "the names");
  std::string_view text = file.bytes();
  return take_header(text).has_value();
}

std::unique_ptr<ArrayFile> with_names_file(std::unique_ptr<ArrayFile> matrix, const Path& npy) {
  std::error_code ignored;
  if (matrix->shapes().at("").size() != 2 || !std::filesystem::exists(names_file_of(npy), ignored)) return matrix;
  return std::make_unique<NamedMatrix>(std::move(matrix), npy);
}

}  // namespace throng
