#include "data/pack/sources/caption_table.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/tables/columns.hpp"
#include "formats/tables/csv_reader.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

constexpr size_t kRowsThatShowTheLayout = 64;

using Fields = std::vector<std::string>;

struct Row {
  int64_t line;
  Fields fields;  ///< trimmed, and without the empty ones at the end

  bool names_image() const { return fields.size() > 1 && std::ranges::any_of(fields, named_like_image); }
};

std::vector<Row> leading_rows(const Path& path, char separator, const std::string& encoding) {
  std::vector<Row> rows;
  for (CsvReader table(path, separator, encoding); rows.size() < kRowsThatShowTheLayout && table.next();) {
    Row& row = rows.emplace_back(Row{table.line()});
    for (const std::string& field : table.fields()) row.fields.emplace_back(trim(field));
    while (row.fields.back().empty()) row.fields.pop_back();
  }
  return rows;
}

std::vector<size_t> named_like_paths(const Fields& names) {
  static constexpr std::array kNames{"filepath", "file_path", "file_name",  "filename", "file",       "path",
                                     "image",    "img",       "image_path", "img_path", "image_name", "image_file"};
  std::vector<size_t> found;
  for (size_t column = 0; column < names.size(); ++column) {
    if (std::ranges::count(kNames, lower_case(names[column])) > 0) found.push_back(column);
  }
  return found;
}

std::string name_of_separator(char separator) {
  if (separator == '\t') return "tabs";
  if (separator == ',') return "commas";
  return separator == ';' ? "semicolons" : fmt::format("\"{}\"", separator);
}

class LayoutFinder {
 public:
  LayoutFinder(const Path& path, const ListOptions& lists, const CaptionOptions& options)
      : path_(path), lists_(lists), options_(options) {}

  CaptionTable find() {
    if (!options_.encoding.empty() && !is_utf8_file(path_)) table_.encoding = options_.encoding;
    find_separator_and_header();
    if (lists_.columns.empty()) {
      find_path_column();
      find_label_column();
      find_caption_column();
    } else {
      take_stated_columns();
    }
    if (table_.label) table_.has_numbered_labels = holds_mostly_numbers(*table_.label);
    const std::string start = find_root();
    take_back_leading_samples();
    table_.reading =
        fmt::format("the image is {} and its caption {}{}, with {} between the columns; {}", name_of(table_.path),
                    name_of(table_.caption), table_.label ? ", and a class is " + name_of(*table_.label) : "",
                    name_of_separator(table_.separator), start);
    return std::move(table_);
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const {
    const std::string names = table_.header.empty() ? "no header" : fmt::format("{}", fmt::join(table_.header, ", "));
    throw InputError("the table {} has {} columns ({}). {}", path_.string(), table_.count, printable(names), problem);
  }

  std::string name_of(size_t column) const {
    if (table_.header.empty()) return fmt::format("column {}", column + 1);
    return fmt::format("the column \"{}\"", printable(table_.header[column]));
  }

  /// The cells of a column in the leading rows that reach it.
  Fields cells_of(size_t column) const {
    Fields cells;
    for (const Row& row : rows_) {
      if (column < row.fields.size()) cells.push_back(row.fields[column]);
    }
    return cells;
  }

  bool holds_mostly_numbers(size_t column) const {
    const Fields cells = cells_of(column);
    const auto is_number = [](const std::string& cell) { return parse_integer(cell).has_value(); };
    return !cells.empty() && 5 * std::ranges::count_if(cells, is_number) >= 4 * std::ssize(cells);
  }

  /// How many of a row's fields are names that a header would have.
  size_t count_names(const Fields& fields) const {
    if (fields.size() < 2) return 0;
    size_t names = named_like_paths(fields).size() + named_like_captions(fields).size();
    for (const std::string& stated : {options_.column, options_.image_column, lists_.label_column}) {
      if (!stated.empty()) names += columns_called(stated, fields, 0).size();
    }
    return names;
  }

  /// The separator that shows most of a header's usual names wins, and else the one that shows most images' names.
  /// Counting the separators would not do, since captions are full of commas.
  void find_separator_and_header() {
    const std::string separators = options_.separator != 0 ? std::string(1, options_.separator) : "\t,;|";
    std::map<char, std::vector<Row>> rows;
    int64_t first_image_line = INT64_MAX;
    for (const char separator : separators) {
      const std::vector<Row>& found = rows[separator] = leading_rows(path_, separator, table_.encoding);
      const auto first = std::ranges::find_if(found, &Row::names_image);
      if (first != found.end()) first_image_line = std::min(first_image_line, first->line);
    }
    const Row* header = nullptr;
    size_t most_names = 0;
    for (const char separator : separators) {
      for (const Row& row : rows[separator]) {
        if (row.line >= first_image_line || count_names(row.fields) <= most_names) continue;
        most_names = count_names(row.fields);
        header = &row;
        table_.separator = separator;
      }
    }
    if (header == nullptr) {
      table_.separator = std::ranges::max(
          separators, {}, [&](char separator) { return std::ranges::count_if(rows[separator], &Row::names_image); });
      header = header_before_images(rows[table_.separator]);
    }
    if (header != nullptr) table_.header = header->fields;
    table_.first_line = header != nullptr ? header->line + 1 : first_image_line;
    for (const Row& row : rows[table_.separator]) (row.line < table_.first_line ? preamble_ : rows_).push_back(row);
    if (rows_.empty()) throw InputError("the table {} has a header and no row. Give a whole one.", path_.string());
    table_.count = header != nullptr ? table_.header.size() : commonest_count();
  }

  /// The row before the first image's, if it has as many fields. Null if there is none.
  const Row* header_before_images(const std::vector<Row>& rows) const {
    const auto first = std::ranges::find_if(rows, &Row::names_image);
    if (first == rows.end()) {
      throw InputError(
          "{} is no archive or Parquet file, and as a table its first rows show no image with a caption. Such a table "
          "has a header like \"filepath\", \"title\", with tabs or commas between. For others, pass --separator, "
          "--image-column and --caption-column.",
          path_.string());
    }
    return first != rows.begin() && first[-1].fields.size() >= first->fields.size() ? &first[-1] : nullptr;
  }

  size_t commonest_count() const {
    std::map<size_t, int> rows_by_count;
    for (const Row& row : rows_) rows_by_count[row.fields.size()] += row.names_image() ? 1 : 0;
    return std::ranges::max_element(rows_by_count, {}, [](const auto& one) { return one.second; })->first;
  }

  size_t stated_column(const std::string& wanted, std::string_view option) const {
    const std::vector<size_t> found = columns_called(wanted, table_.header, table_.count);
    if (found.size() != 1) refuse(fmt::format("{} {} must be one of them, by name or number.", option, wanted));
    return found[0];
  }

  void take_stated_columns() {
    const bool has_label = names_label_column(lists_);
    const Columns stated(lists_.columns, has_label ? Fields{"path", "caption", "label"} : Fields{"path", "caption"},
                         "--columns");
    if (stated.size() != table_.count) refuse("Give --columns a word for each.");
    table_.path = stated.at("path");
    table_.caption = stated.at("caption");
    if (has_label) table_.label = stated.at("label");
  }

  void find_path_column() {
    if (!options_.image_column.empty()) {
      table_.path = stated_column(options_.image_column, "--image-column");
      return;
    }
    std::vector<size_t> found = named_like_paths(table_.header);
    if (found.empty()) {
      for (size_t column = 0; column < table_.count; ++column) found.push_back(column);
    }
    const auto images_in = [this](size_t column) { return std::ranges::count_if(cells_of(column), named_like_image); };
    const int64_t most = images_in(std::ranges::max(found, {}, images_in));
    std::erase_if(found, [&](size_t column) { return images_in(column) < most; });
    if (found.size() != 1) refuse("It is unclear which holds the images' paths. Name it with --image-column.");
    table_.path = found[0];
  }

  void find_label_column() {
    if (lists_.label_column.empty()) return;
    table_.label = stated_column(lists_.label_column, "--label-column");
    if (table_.label == table_.path) refuse("--label-column names the one that holds the paths. Name another.");
  }

  void find_caption_column() {
    if (!options_.column.empty()) {
      table_.caption = stated_column(options_.column, "--caption-column");
      if (table_.caption == table_.path) refuse("--caption-column names the one that holds the paths. Name another.");
      return;
    }
    const Fields& header = table_.header;
    std::vector<size_t> found = named_like_captions(header);
    std::erase(found, table_.path);
    // These two are what open_clip reads, whatever else there is.
    if (!header.empty() && header[table_.path] == "filepath" && std::ranges::count(header, "title") == 1) {
      found = columns_called("title", header, 0);
    }
    if (found.empty() && table_.count == 2 && !options_.only_obvious) {
      const size_t other = 1 - table_.path;
      if (holds_mostly_numbers(other) || std::ranges::count(named_like_labels(header), other) > 0) {
        refuse(
            fmt::format("The paths seem to have labels, and no captions. Leave out --captions, or if those are the "
                        "captions, pass --caption-column {}.",
                        other + 1));
      }
      found = {other};
    }
    if (found.size() != 1) {
      refuse(
          "It is unclear which holds the captions. Name it with --caption-column, or if none does, leave out "
          "--captions.");
    }
    table_.caption = found[0];
  }

  /// open_clip's paths start at the working directory, and those of most other tables at their own folder.
  std::string find_root() {
    const Fields names = cells_of(table_.path);
    const auto count_in = [&](const ListedImages& images) {
      return std::ranges::count_if(names, [&](const std::string& name) { return images.exists(name); });
    };
    if (!lists_.root.empty()) {
      table_.images = ListedImages(lists_.root);
      if (count_in(table_.images) > 0) return "paths start at --root";
      table_.images.index_by_name();
      if (count_in(table_.images) > 0) return "each image is found by its name anywhere under --root";
      table_.images = ListedImages(lists_.root);
      return "paths start at --root";
    }
    const ListedImages beside_table(path_.parent_path());
    const ListedImages from_here(Path{});
    for (const std::string& name : names) {
      std::error_code ignored;
      if (!beside_table.exists(name) || !from_here.exists(name) ||
          fs::equivalent(beside_table.path_of(name), from_here.path_of(name), ignored)) {
        continue;
      }
      throw InputError(
          "the table {} names {}, which is one file from the table's folder and another from the working directory. "
          "Pass --root {} for the first, or --root . for the second.",
          path_.string(), printable(name), path_.parent_path().string());
    }
    const bool is_beside = count_in(beside_table) >= count_in(from_here);
    table_.images = is_beside ? beside_table : from_here;
    if (count_in(table_.images) == 0) refuse_paths(names.empty() ? "" : names.front());
    return is_beside ? "paths start at the table's folder" : "paths start at the working directory";
  }

  /// A row with an empty caption, or whose path has no extension, passes for a title or a header until it is known
  /// where the paths are and where they start.
  void take_back_leading_samples() {
    const auto is_sample = [this](const Row& row) {
      if (table_.path >= row.fields.size()) return false;
      const std::string& name = row.fields[table_.path];
      return named_like_image(name) || (named_like_paths({name}).empty() && table_.images.exists(name));
    };
    const auto first = std::ranges::find_if(preamble_, is_sample);
    if (first == preamble_.end()) return;
    table_.first_line = first->line;
    // A header that names the paths' column is a true one, and is passed over later.
    if (!table_.header.empty() && named_like_paths({table_.header[table_.path]}).empty()) table_.header.clear();
  }

  [[noreturn]] void refuse_paths(const std::string& first) const {
    if (first.find("://") != std::string::npos) {
      throw InputError(
          "the table {} lists addresses, and not files. Download them, as img2dataset does, and pack that.",
          path_.string());
    }
    throw InputError(
        "the first images of the table {}, such as \"{}\" in {}, are found neither from its folder nor from the "
        "working "
        "directory. Give the folder where the paths start with --root, or their column with --image-column.",
        path_.string(), printable(first), name_of(table_.path));
  }

  const Path& path_;
  const ListOptions& lists_;
  const CaptionOptions& options_;
  std::vector<Row> preamble_;  ///< what seems to be a title and a header
  std::vector<Row> rows_;      ///< the leading ones, after any title and header
  CaptionTable table_;
};

}  // namespace

CaptionTable find_caption_table(const Path& path, const ListOptions& lists, const CaptionOptions& options) {
  return LayoutFinder(path, lists, options).find();
}

bool names_label_column(const ListOptions& lists) {
  return !lists.label_column.empty() || lower_case(lists.columns).find("label") != std::string::npos;
}

}  // namespace throng::pack
