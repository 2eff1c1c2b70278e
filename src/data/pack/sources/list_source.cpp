// Reads a text or CSV file that lists image paths and labels. Its leading rows show which column is which.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/archives/names.hpp"
#include "formats/bytes/plain_file.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kPieceRows = 256;
constexpr size_t kRowsThatShowTheLayout = 64;

using Fields = std::vector<std::string>;

struct Columns {
  int64_t first_line = 0;  ///< after any title and header
  size_t count = 0;
  size_t most = 0;  ///< the header's count of columns, which a row may reach too
  size_t path = 0;  ///< this and `label` are column numbers from 0
  size_t label = 0;
};

/// Returns a row's fields. If spaces separate the columns, it rejoins a path or a label that has spaces in it.
Fields rejoin_fields(const TableReader& table, const std::function<bool(const std::string&)>& is_path) {
  const Fields& fields = table.fields();
  const size_t count = fields.size();
  if (!table.split_at_spaces() || count <= 2) return fields;
  const auto numeric = [](const std::string& field) { return parse_number(field).has_value(); };
  if (!is_path(fields[0]) && is_path(table.joined(1, count))) return {fields[0], table.joined(1, count)};
  for (size_t end = count - 1; end > 0; --end) {
    if (!is_path(table.joined(0, end))) continue;
    Fields row{table.joined(0, end)};
    if (std::all_of(fields.begin() + static_cast<std::ptrdiff_t>(end), fields.end(), numeric)) {
      row.insert(row.end(), fields.begin() + static_cast<std::ptrdiff_t>(end), fields.end());
    } else {
      row.push_back(table.joined(end, count));
    }
    return row;
  }
  return fields;
}

class ListReader {
 public:
  ListReader(const Source& source, const ListOptions& options)
      : path_(source.location), root_(options.root.empty() ? path_.parent_path() : Path(options.root)) {
    find_path_column();
    find_label_column(options.label_column);
    has_numbered_labels_ = labels_are_mostly_numbers();
  }

  void read(const ReadRequest& request, const Sink& sink) const {
    int64_t row = 0;
    for (TableReader table(path_, "the list"); table.next();) {
      if (table.line() < columns_.first_line) continue;
      if (const int64_t piece = row++ / kPieceRows; request.takes(piece)) {
        RawSample sample = read_row(table, request.names_only);
        sample.piece = piece;
        sample.salt = row;
        sample.progress = table.share_read();
        sink(std::move(sample));
      }
    }
  }

 private:
  bool exists(const std::string& name) const {
    std::error_code ignored;
    return std::filesystem::is_regular_file(locate(root_, name), ignored);
  }

  /// The files on the disk decide where a path with spaces begins and ends. Failing that, an image's extension does.
  Fields fields_of(const TableReader& table) const {
    Fields found = rejoin_fields(table, [this](const std::string& text) { return exists(text); });
    if (found != table.fields() || std::ranges::any_of(found, [this](const std::string& one) { return exists(one); })) {
      return found;
    }
    return rejoin_fields(table, [](const std::string& text) { return named_like_image(text); });
  }

  std::optional<size_t> path_in(const Fields& row) const {
    auto found = std::ranges::find_if(row, [this](const std::string& field) { return exists(field); });
    if (found == row.end()) found = std::ranges::find_if(row, named_like_image);
    return found != row.end() ? std::optional<size_t>(found - row.begin()) : std::nullopt;
  }

  void find_path_column() {
    std::map<std::pair<size_t, size_t>, int> votes;  // by the count of columns and the path's column
    TableReader table(path_, "the list");
    bool spaced_header = false;
    for (size_t rows = 0; rows < kRowsThatShowTheLayout && table.next(); ++rows) {
      const Fields row = fields_of(table);
      if (const std::optional<size_t> place = path_in(row)) {
        if (votes.empty()) columns_.first_line = table.line();
        ++votes[{row.size(), *place}];
      } else if (votes.empty()) {
        header_ = row;
        spaced_header = table.split_at_spaces();
      }
    }
    if (votes.empty()) {
      throw InputError(
          "{} is no archive or RecordIO file, and as a list it names no image in its first rows. A list has a path and "
          "a label in each row; check --root if the paths have no extension.",
          path_.string());
    }
    std::tie(columns_.count, columns_.path) =
        std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
    // Empty fields at a row's end are dropped, so a header may be the longer.
    if (header_.size() < columns_.count || table.split_at_spaces() != spaced_header) header_.clear();
    if (!table.split_at_spaces()) columns_.most = header_.size();
    header_.resize(std::min(header_.size(), columns_.count));
    for (std::string& name : header_) name = lower_case(trim(name.starts_with('#') ? name.substr(1) : name));
  }

  /// The columns whose name in the header is one of `names`.
  std::vector<size_t> named(const Fields& names) const {
    std::vector<size_t> found;
    for (size_t column = 0; column < header_.size(); ++column) {
      if (column != columns_.path && std::ranges::count(names, header_[column]) > 0) found.push_back(column);
    }
    return found;
  }

  std::vector<size_t> label_candidates(const std::string& wanted) const {
    if (const std::optional<int64_t> number = parse_integer(wanted)) return {static_cast<size_t>(*number - 1)};
    if (!wanted.empty()) return named({lower_case(wanted)});
    if (columns_.count == 2) return {1 - columns_.path};
    std::vector<size_t> found = named({"label", "labels"});
    if (found.empty()) {
      found = named({"class", "class_id", "class_name", "identity", "identity_id", "person", "person_id", "subject",
                     "subject_id", "category", "target"});
    }
    // A list from MXNet's im2rec has a row number, then the labels, then the path.
    if (header_.empty() && path_.extension() == ".lst" && columns_.path + 1 == columns_.count) return {1};
    return found;
  }

  void find_label_column(const std::string& wanted) {
    const std::string name = path_.string();
    if (columns_.count == 1) throw InputError("the list {} has paths and no labels. Add a label to each row.", name);
    const std::vector<size_t> found = label_candidates(wanted);
    if (found.size() == 1 && found[0] < columns_.count && found[0] != columns_.path) {
      columns_.label = found[0];
      return;
    }
    throw InputError(
        "the list {} has {} columns{} with the path in column {}, and {}. Give the label's column, by name or "
        "number, with --label-column.",
        name, columns_.count, header_.empty() ? "" : fmt::format(" ({})", fmt::join(header_, ", ")), columns_.path + 1,
        wanted.empty() ? "it is unclear which is the label" : fmt::format("\"{}\" is none of the others", wanted));
  }

  bool labels_are_mostly_numbers() const {
    size_t rows = 0;
    size_t numbers = 0;
    for (TableReader table(path_, "the list"); rows < kRowsThatShowTheLayout && table.next();) {
      if (table.line() < columns_.first_line) continue;
      const Fields row = row_of(table);
      ++rows;
      numbers += columns_.label < row.size() && parse_integer(row[columns_.label]) ? 1 : 0;
    }
    return 5 * numbers >= 4 * rows;
  }

  Fields row_of(const TableReader& table) const {
    return table.split_at_spaces() && table.fields().size() != columns_.count ? fields_of(table) : table.fields();
  }

  RawSample read_row(const TableReader& table, bool names_only) const {
    const Fields row = row_of(table);
    if (row.size() > std::max(columns_.count, columns_.most) || row.size() <= std::max(columns_.path, columns_.label) ||
        row[columns_.path].empty() || row[columns_.label].empty()) {
      return {.name = fmt::format("line {} ({})", table.line(), table.joined(0, table.fields().size())),
              .problem = row.size() > columns_.count
                             ? "the row has more fields than the others; put quotes round a name that holds a separator"
                             : "the row lacks its path or its label"};
    }
    RawSample sample{.name = normal_name(row[columns_.path]), .label = normal_label(row[columns_.label])};
    // Among numbers, "NaN" or "#N/A" is a spreadsheet's missing value, and would put unrelated images in one class.
    if (has_numbered_labels_ && sample.label.find_first_not_of("0123456789") != std::string::npos) {
      const std::optional<int64_t> number = parse_integer(sample.label);
      if (!number) {
        sample.problem = fmt::format("its label is no whole number, as the list's others are (line {}: {})",
                                     table.line(), sample.label);
        return sample;
      }
      sample.label = std::to_string(*number);
    }
    const Path file = locate(root_, row[columns_.path]);
    sample.file_stamp = file_stamp(file);
    try {
      if (!names_only) sample.bytes = read_image_file(file);
    } catch (const InputError& error) {
      sample.problem =
          exists(row[columns_.path])
              ? error.what()
              : fmt::format("there is no such file; paths are relative to the list, or to --root (line {}: {})",
                            table.line(), file.string());
    }
    return sample;
  }

  Path path_;
  Path root_;
  Fields header_;
  Columns columns_;
  bool has_numbered_labels_ = false;
};

}  // namespace

void read_list(const Source& source, const ReadRequest& request, const Sink& sink) {
  ListReader(source, request.lists).read(request, sink);
}

}  // namespace throng::pack
