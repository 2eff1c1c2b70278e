// Reads a text or CSV file that lists image paths and labels. Its leading rows show which column is which.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/sources/listed_images.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/archives/names.hpp"
#include "formats/images/image.hpp"
#include "formats/tables/columns.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kPieceRows = 256;
constexpr size_t kRowsThatShowTheLayout = 64;

using Fields = std::vector<std::string>;

using ColumnPlace = std::pair<size_t, size_t>;  ///< a row's count of columns, and one of them

struct Layout {
  int64_t first_line = 0;  ///< after any title and header
  size_t count = 0;
  size_t most = 0;              ///< the header's count of columns, which a row may reach too
  size_t path = 0;              ///< this and `label` are column numbers from 0
  std::optional<size_t> label;  ///< none under --label-from
};

/// Returns a row's fields. If spaces separate the columns, it rejoins a path that has spaces in it, and with
/// `joins_label` also the words that follow it.
Fields rejoin_fields(const TableReader& table, bool joins_label,
                     const std::function<bool(const std::string&)>& is_path) {
  const Fields& fields = table.fields();
  const size_t count = fields.size();
  if (!table.split_at_spaces() || count <= 2) return fields;
  const auto numeric = [](const std::string& field) { return parse_number(field).has_value(); };
  if (joins_label && !is_path(fields[0]) && is_path(table.joined(1, count))) return {fields[0], table.joined(1, count)};
  for (size_t end = count - 1; end > 0; --end) {
    if (!is_path(table.joined(0, end))) continue;
    Fields row{table.joined(0, end)};
    if (!joins_label || std::all_of(fields.begin() + static_cast<std::ptrdiff_t>(end), fields.end(), numeric)) {
      row.insert(row.end(), fields.begin() + static_cast<std::ptrdiff_t>(end), fields.end());
    } else {
      row.push_back(table.joined(end, count));
    }
    return row;
  }
  return fields;
}

/// Whether a row of words names columns, and is no title: one of them speaks of the images.
bool is_header(const Fields& words) {
  const auto names_path = [](const std::string& word) {
    return std::ranges::any_of(Fields{"image", "img", "path", "file"}, [&](const std::string& part) {
      return lower_case(word).find(part) != std::string::npos;
    });
  };
  const bool has_column_name =
      !named_like_labels(words).empty() ||
      std::ranges::any_of(words, [](const std::string& word) { return word.find('_') != std::string::npos; });
  return has_column_name && std::ranges::any_of(words, names_path);
}

class ListReader {
 public:
  ListReader(const Source& source, const ReadRequest& request)
      : path_(source.location),
        rule_(request.labels),
        images_(request.lists.root.empty() ? path_.parent_path() : Path(request.lists.root)) {
    const ListOptions& options = request.lists;
    if (!options.root.empty() && !names_a_file()) images_.index_by_name();
    const bool has_labels = rule_.kind() == LabelRule::Kind::kAuto;
    std::optional<Columns> stated;
    if (!options.columns.empty()) {
      stated.emplace(options.columns, has_labels ? Fields{"path", "label"} : Fields{"path"}, "--columns");
    }
    joins_label_ = stated ? stated->size() <= 2 : !has_more_columns(options.label_column);
    find_path_column(stated ? std::optional(stated->at("path")) : std::nullopt);
    if (stated) {
      take_stated(*stated);
    } else if (has_labels) {
      find_label_column(options.label_column);
    }
    has_numbered_labels_ = has_labels && labels_are_mostly_numbers();
    request.say(describe());
  }

  void read(const ReadRequest& request, const Sink& sink) const {
    int64_t row = 0;
    for (TableReader table(path_, "the list"); table.next();) {
      if (table.line() < layout_.first_line) continue;
      if (const int64_t piece = row++ / kPieceRows; request.takes(piece)) {
        RawSample sample = read_row(table, request);
        sample.piece = piece;
        sample.salt = row;
        sample.progress = table.share_read();
        sink(std::move(sample));
      }
    }
  }

 private:
  bool exists(const std::string& name) const { return images_.exists(name); }

  bool names_a_file() const {
    TableReader table(path_, "the list");
    for (size_t rows = 0; rows < kRowsThatShowTheLayout && table.next(); ++rows) {
      if (std::ranges::any_of(fields_of(table), [this](const std::string& field) { return exists(field); })) {
        return true;
      }
    }
    return false;
  }

  /// Whether the words after a path are several columns: a header names them, or the last says "train" or "test".
  bool has_more_columns(const std::string& label_column) const {
    TableReader table(path_, "the list");
    Fields heading;
    for (size_t rows = 0; rows < kRowsThatShowTheLayout && table.next(); ++rows) {
      if (!path_in(fields_of(table))) {
        heading = table.fields();
        if (heading[0] == "#") heading.erase(heading.begin());
        continue;
      }
      const bool is_named = is_header(heading) || std::ranges::count(heading, lower_case(label_column), lower_case) > 0;
      return (heading.size() > 2 && is_named) || (table.fields().size() > 2 && all_end_in_a_split(table));
    }
    return false;
  }

  /// Of the table's present row and those that follow. "freight train" may well be a label, but not in every row.
  static bool all_end_in_a_split(TableReader& table) {
    for (size_t rows = 0; rows < kRowsThatShowTheLayout; ++rows) {
      if (!is_split_name(table.fields().back())) return false;
      if (!table.next()) break;
    }
    return true;
  }

  void take_stated(const Columns& stated) {
    if (stated.size() != layout_.count || stated.at("path") != layout_.path) {
      throw InputError(
          "the list {} has {} columns with the path in column {}, which --columns {} does not fit. Check both.",
          path_.string(), layout_.count, layout_.path + 1, stated.describe());
    }
    if (stated.has("label")) layout_.label = stated.at("label");
  }

  std::string describe() const {
    Columns columns(layout_.count);
    columns.assign(layout_.path, "path");
    if (layout_.label) columns.assign(*layout_.label, "label");
    return fmt::format("the columns are {}{}{}", columns.describe(),
                       header_.empty() ? "" : fmt::format(" ({})", fmt::join(header_, ", ")),
                       images_.is_indexed() ? ", and each image is found by its name anywhere under --root" : "");
  }

  /// The files on the disk decide where a path with spaces begins and ends. Failing that, an image's extension does.
  Fields fields_of(const TableReader& table) const {
    Fields found = rejoin_fields(table, joins_label_, [this](const std::string& text) { return exists(text); });
    if (found != table.fields() || std::ranges::any_of(found, [this](const std::string& one) { return exists(one); })) {
      return found;
    }
    return rejoin_fields(table, joins_label_, [](const std::string& text) { return named_like_image(text); });
  }

  std::optional<size_t> path_in(const Fields& row) const {
    auto found = std::ranges::find_if(row, [this](const std::string& field) { return exists(field); });
    if (found == row.end()) found = std::ranges::find_if(row, named_like_image);
    return found != row.end() ? std::optional<size_t>(found - row.begin()) : std::nullopt;
  }

  void find_path_column(std::optional<size_t> stated) {
    std::map<ColumnPlace, int> votes;
    std::map<ColumnPlace, std::set<std::string>> ids;
    bool spaced_header = false;
    bool spaced_rows = false;
    TableReader table(path_, "the list");
    for (size_t rows = 0; rows < kRowsThatShowTheLayout && table.next(); ++rows) {
      const Fields row = fields_of(table);
      if (const std::optional<size_t> place = path_in(row)) {
        if (votes.empty()) layout_.first_line = table.line();
        ++votes[{row.size(), *place}];
        spaced_rows = table.split_at_spaces();
        for (size_t column = 0; column < row.size(); ++column) {
          if (exists(row[column])) ids[{row.size(), column}].insert(row[column]);
        }
      } else if (votes.empty()) {
        header_ = row;
        if (header_[0] == "#" && table.split_at_spaces()) header_.erase(header_.begin());
        spaced_header = table.split_at_spaces();
      }
    }
    if (votes.empty()) {
      throw InputError(
          "{} is no archive or RecordIO file, and as a list it names no image in its first rows. A list has a path and "
          "a label in each row; if it has ids for paths, give the folder that holds the images with --root.",
          path_.string());
    }
    // Where ids are numbers, a label may be found as one too. The path's column is new in every row.
    for (const auto& [place, distinct] : ids) {
      if (images_.is_indexed()) votes[place] = static_cast<int>(distinct.size());
    }
    std::tie(layout_.count, layout_.path) =
        std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
    if (stated && ids.contains({layout_.count, *stated})) layout_.path = *stated;
    if (!stated && images_.is_indexed()) refuse_rival_ids(votes);
    // Empty fields at a row's end are dropped, so a header may be the longer.
    if (header_.size() < layout_.count || spaced_rows != spaced_header) header_.clear();
    if (!spaced_rows) layout_.most = header_.size();
    header_.resize(std::min(header_.size(), layout_.count));
    for (std::string& name : header_) name = lower_case(trim(name.starts_with('#') ? name.substr(1) : name));
  }

  /// A column of row numbers names files as well as the ids do.
  void refuse_rival_ids(const std::map<ColumnPlace, int>& distinct_ids) const {
    const int most = distinct_ids.at({layout_.count, layout_.path});
    for (const auto& [place, count] : distinct_ids) {
      if (place.first != layout_.count || place.second == layout_.path || 10 * count < 9 * most) continue;
      throw InputError(
          "in the list {}, columns {} and {} both hold ids of images under --root. Say which is meant with --columns, "
          "which takes a word for each of the {} columns: path, label, or - for one that is not used.",
          path_.string(), layout_.path + 1, place.second + 1, layout_.count);
    }
  }

  /// The columns whose name in the header is one of `names`.
  std::vector<size_t> named(const Fields& names) const {
    std::vector<size_t> found;
    for (size_t column = 0; column < header_.size(); ++column) {
      if (column != layout_.path && std::ranges::count(names, header_[column]) > 0) found.push_back(column);
    }
    return found;
  }

  std::vector<size_t> label_candidates(const std::string& wanted) const {
    if (const std::optional<int64_t> number = parse_integer(wanted)) return {static_cast<size_t>(*number - 1)};
    if (!wanted.empty()) return named({lower_case(wanted)});
    if (layout_.count == 2) return {1 - layout_.path};
    std::vector<size_t> found = named_like_labels(header_);
    std::erase(found, layout_.path);
    // A list from MXNet's im2rec has a row number, then the labels, then the path.
    if (header_.empty() && path_.extension() == ".lst" && layout_.path + 1 == layout_.count) return {1};
    return found;
  }

  void find_label_column(const std::string& wanted) {
    const std::string name = path_.string();
    if (layout_.count == 1)
      throw InputError(
          "the list {} has paths and no labels. Add a label to each row, or for distillation pass --label-from none.",
          name);
    const std::vector<size_t> found = label_candidates(wanted);
    if (found.size() == 1 && found[0] < layout_.count && found[0] != layout_.path) {
      layout_.label = found[0];
      return;
    }
    throw InputError(
        "the list {} has {} columns{} with the path in column {}, and {}. Give the label's column, by name or "
        "number, with --label-column.",
        name, layout_.count, header_.empty() ? "" : fmt::format(" ({})", fmt::join(header_, ", ")), layout_.path + 1,
        wanted.empty() ? "it is unclear which is the label" : fmt::format("\"{}\" is none of the others", wanted));
  }

  bool labels_are_mostly_numbers() const {
    size_t rows = 0;
    size_t numbers = 0;
    for (TableReader table(path_, "the list"); rows < kRowsThatShowTheLayout && table.next();) {
      if (table.line() < layout_.first_line) continue;
      const Fields row = row_of(table);
      ++rows;
      numbers += layout_.label < row.size() && parse_integer(row[layout_.label.value_or(0)]) ? 1 : 0;
    }
    return 5 * numbers >= 4 * rows;
  }

  Fields row_of(const TableReader& table) const {
    return table.split_at_spaces() && table.fields().size() != layout_.count ? fields_of(table) : table.fields();
  }

  RawSample read_row(const TableReader& table, const ReadRequest& request) const {
    const Fields row = row_of(table);
    const size_t label = layout_.label.value_or(layout_.path);
    if (row.size() > std::max(layout_.count, layout_.most) || row.size() <= std::max(layout_.path, label) ||
        row[layout_.path].empty() || row[label].empty()) {
      return {.name = fmt::format("line {} ({})", table.line(), table.joined(0, table.fields().size())),
              .problem = row.size() > layout_.count
                             ? "the row has more fields than the others; put quotes round a name that holds a separator"
                             : "the row lacks its path or its label"};
    }
    RawSample sample{.name = normal_name(row[layout_.path]), .label = normal_label(row[label])};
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
    images_.read(row[layout_.path], table.line(), request, sample);
    return sample;
  }

  Path path_;
  const LabelRule& rule_;
  ListedImages images_;
  Fields header_;
  Layout layout_;
  bool joins_label_ = true;  ///< whether the words after a path are one label, where spaces separate the columns
  bool has_numbered_labels_ = false;
};

}  // namespace

void read_list(const Source& source, const ReadRequest& request, const Sink& sink) {
  ListReader(source, request).read(request, sink);
}

}  // namespace throng::pack
