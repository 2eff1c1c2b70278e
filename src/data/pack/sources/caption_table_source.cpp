// Reads a table of image paths and captions, such as open_clip's CSV or Hugging Face's metadata.csv.
#include <algorithm>
#include <ranges>

#include "core/error.hpp"
#include "core/text.hpp"
#include "data/pack/sources/caption_table.hpp"
#include "formats/archives/names.hpp"
#include "formats/tables/csv_reader.hpp"
#include "formats/tables/table.hpp"

namespace throng::pack {
namespace {

constexpr int64_t kPieceRows = 256;

/// Empty if the row is too short.
std::string_view cell(const CsvReader& row, size_t column) {
  return column < row.fields().size() ? trim(row.fields()[column]) : "";
}

/// As where several files were joined into one.
bool repeats_header(const CsvReader& row, const CaptionTable& table) {
  return !table.header.empty() && cell(row, table.path) == table.header[table.path] &&
         cell(row, table.caption) == table.header[table.caption];
}

/// A field that starts with a quote runs on to a later one that ends with a quote, unless its writer doubled them.
/// It then has several lines, one of which has a separator and an image's path.
bool holds_further_rows(const std::string& field, const CaptionTable& table) {
  if (field.find_first_of("\r\n") == std::string::npos) return false;
  std::string lines = field;
  std::ranges::replace(lines, '\r', '\n');
  for (const auto line : std::views::split(lines, '\n')) {
    if (std::ranges::find(line, table.separator) == line.end()) continue;
    for (const auto part : std::views::split(line, table.separator)) {
      if (table.images.exists(std::string(trim({part.begin(), part.end()})))) return true;
    }
  }
  return false;
}

/// Moves to the next row, and keeps it from swallowing others.
bool advance(CsvReader& row, const CaptionTable& table) {
  if (!row.next()) return false;
  if (std::ranges::any_of(row.fields(), [&](const std::string& field) { return holds_further_rows(field, table); })) {
    row.cut_at_line_end();
  }
  return true;
}

void check_shape(const CsvReader& row, const CaptionTable& table, const std::string& where) {
  if (row.has_open_quote()) {
    throw InputError(
        "the row opens a quote that it does not close; put quotes round the field, and double those in it ({})", where);
  }
  if (row.was_utf8_already()) {
    throw InputError("the row is UTF-8, and others are not; save the whole table as UTF-8 ({})", where);
  }
  for (size_t column = table.count; column < row.fields().size(); ++column) {
    if (cell(row, column).empty()) continue;
    throw InputError("the row has more fields than the others; put quotes round a caption that holds a separator ({})",
                     where);
  }
  if (cell(row, table.path).empty()) throw InputError("the row lacks its path");
}

std::string label_of(std::string_view text, bool must_be_number, const std::string& where) {
  if (text.empty()) throw InputError("the row lacks its label ({})", where);
  if (!must_be_number || text.find_first_not_of("0123456789") == std::string_view::npos) return normal_label(text);
  const std::optional<int64_t> number = parse_integer(text);
  if (!number) throw InputError("its label is no whole number, as the table's others are ({}: {})", where, text);
  return std::to_string(*number);
}

RawSample read_row(const CsvReader& row, const CaptionTable& table, const ReadRequest& request) {
  const std::string where = fmt::format("line {}", row.line());
  const std::string name(cell(row, table.path));
  RawSample sample{.name = name.empty() ? where : normal_name(name)};
  try {
    check_shape(row, table, where);
    const bool has_caption = table.caption < row.fields().size();
    sample.caption = checked_caption(has_caption ? std::optional(cell(row, table.caption)) : std::nullopt, where);
    if (table.label) sample.label = label_of(cell(row, *table.label), table.has_numbered_labels, where);
    table.images.read(name, row.line(), request, sample);
  } catch (const InputError& reason) {
    sample.problem = reason.what();
  }
  return sample;
}

}  // namespace

void read_caption_table(const Source& source, const ReadRequest& request, const Sink& sink) {
  const CaptionTable table = find_caption_table(source.location, request.lists, request.captions);
  request.say(table.reading);
  int64_t rows = 0;
  for (CsvReader row(source.location, table.separator, table.encoding); advance(row, table);) {
    if (row.line() < table.first_line || repeats_header(row, table)) continue;
    const int64_t piece = rows++ / kPieceRows;
    if (!request.takes(piece)) continue;
    RawSample sample = read_row(row, table, request);
    sample.piece = piece;
    sample.salt = rows;
    sample.progress = row.share_read();
    sink(std::move(sample));
  }
}

}  // namespace throng::pack
