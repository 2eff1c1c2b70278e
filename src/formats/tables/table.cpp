#include "formats/tables/table.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

constexpr size_t kChunkBytes = 1 << 18;
constexpr int kRowsThatShowTheSeparator = 200;
constexpr int kMostLinesInRow = 100;
constexpr size_t kNone = std::string_view::npos;

bool holds_unquoted(std::string_view row, char separator) {
  bool quoted = false;
  for (const char letter : row) {
    if (letter == '"') quoted = !quoted;
    if (letter == separator && !quoted) return true;
  }
  return false;
}

char find_separator(std::string_view text) {
  std::vector<std::string_view> rows;
  for (size_t begin = 0, end = 0; begin < text.size() && rows.size() < kRowsThatShowTheSeparator; begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    const std::string_view row = trim(text.substr(begin, end - begin));
    if (!row.empty()) rows.push_back(row);
  }
  for (const char separator : {'\t', ';', ','}) {
    const auto holds = [separator](std::string_view row) { return holds_unquoted(row, separator); };
    // The last row breaks a tie, since a title comes first.
    if (!rows.empty() && 2 * std::ranges::count_if(rows, holds) + holds(rows.back()) > std::ssize(rows))
      return separator;
  }
  return ' ';
}

/// Takes a quoted field off the front of `row`, if the closing quote also ends the field: O'Neil's is no quotation.
std::optional<std::string> take_quoted(std::string_view& row, std::string_view separators) {
  if (!row.starts_with('"') && !row.starts_with('\'')) return std::nullopt;
  const char quote = row[0];
  std::string field;
  for (size_t i = 1; i < row.size(); ++i) {
    if (row[i] == quote && i + 1 < row.size() && row[i + 1] == quote) {
      ++i;
    } else if (row[i] == quote) {
      const std::string_view rest = row.substr(i + 1);
      const size_t end = std::min(rest.find_first_of(separators), rest.size());
      if (!trim(rest.substr(0, end)).empty()) return std::nullopt;
      row = rest.substr(end);
      return field;
    }
    field += row[i];
  }
  return std::nullopt;
}

/// Whether `line` ends inside a field that began with a double quote, after spaces if `allows_spaces`.
bool ends_inside_quotes(std::string_view line, char separator, bool allows_spaces) {
  bool is_inside = false;
  for (size_t at = line.find('"'); at != kNone; at = line.find('"', at + 1)) {
    const size_t before = line.substr(0, at).find_last_not_of(allows_spaces ? " " : "");
    is_inside = !is_inside && (before == kNone || line[before] == separator || line[at - 1] == '"');
  }
  return is_inside;
}

/// How many of `bytes` make up whole lines.
size_t whole_lines(std::string_view bytes, std::string_view encoding) {
  const size_t width = is_utf16(encoding) ? 2 : 1;
  const size_t low = encoding == "UTF-16BE" ? 1 : 0;
  for (size_t end = bytes.size() / width * width; end >= width; end -= width) {
    const char letter = bytes[end - width + low];
    if (width == 2 && bytes[end - 1 - low] != '\0') continue;
    if (letter == '\n' || (letter == '\r' && end + width <= bytes.size())) return end;  // a last CR may precede an LF
  }
  return 0;
}

}  // namespace

TableReader::TableReader(Path path, std::string what)
    : path_(std::move(path)), what_(std::move(what)), file_(path_, std::ios::binary) {
  if (!file_) throw InputError("cannot read {} {}: {}. Check the path.", what_, path_.string(), std::strerror(errno));
  std::error_code ignored;
  if (std::filesystem::is_directory(path_, ignored)) {
    throw InputError("{} {} is a folder. Name a file.", what_, path_.string());
  }
  file_bytes_ = std::filesystem::file_size(path_, ignored);
  refill();
  if (text_.find('\0') != kNone) {
    throw InputError("{} {} is not text. If it is a spreadsheet, save it as CSV.", what_, path_.string());
  }
  separator_ = find_separator(text_);
}

void TableReader::keep_share(int64_t share, int64_t shares) {
  if (!std::filesystem::is_regular_file(path_)) {
    throw InputError("{} {} is read in parts, so it cannot be a pipe. Save it as a file.", what_, path_.string());
  }
  const Range bytes = Partition(static_cast<int64_t>(file_bytes_), shares)[share];
  keep_bytes({line_start_before(bytes.begin), share + 1 == shares ? bytes.end : line_start_before(bytes.end)});
}

/// The end of the last whole line before `offset`.
int64_t TableReader::line_start_before(int64_t offset) {
  const int64_t width = is_utf16(encoding_) ? 2 : 1;
  const int64_t end = offset / width * width;
  const int64_t begin = std::max<int64_t>(0, end - static_cast<int64_t>(kChunkBytes));
  std::string bytes(end - begin, '\0');
  keep_bytes({begin, end});
  file_.read(bytes.data(), std::ssize(bytes));
  if (file_.bad()) throw InputError("cannot read {} {}: {}.", what_, path_.string(), std::strerror(errno));
  return begin + static_cast<int64_t>(whole_lines(bytes, encoding_));
}

void TableReader::keep_bytes(Range bytes) {
  kept_ = bytes;
  file_.clear();
  file_.seekg(bytes_read_ = bytes.begin);
  undecoded_.clear();
  text_.clear();
  cursor_ = 0;
  line_ = 0;
}

int64_t TableReader::line() const {
  if (kept_.begin == 0) return line_;
  TableReader earlier(path_, what_);
  earlier.keep_bytes({0, kept_.begin});
  int64_t line = line_;
  while (earlier.refill()) line += std::ranges::count(earlier.text_, '\n');
  return line;
}

bool TableReader::refill() {
  const size_t kept = undecoded_.size();
  const int64_t wanted = std::min<int64_t>(kChunkBytes, kept_.end - bytes_read_);
  undecoded_.resize(kept + wanted);
  file_.read(undecoded_.data() + kept, wanted);
  if (file_.bad()) throw InputError("cannot read {} {}: {}.", what_, path_.string(), std::strerror(errno));
  undecoded_.resize(kept + file_.gcount());
  bytes_read_ += file_.gcount();
  if (undecoded_.empty()) return false;
  if (encoding_.empty()) encoding_ = detect_encoding(undecoded_);

  size_t count = file_.eof() || bytes_read_ == kept_.end ? undecoded_.size() : whole_lines(undecoded_, encoding_);
  if (count == 0) count = undecoded_.size();  // next() refuses such a line
  // The start of a file shows UTF-16. Whether 8-bit text is UTF-8 shows only at an accent, which may come late.
  text_ = decode_text(std::string_view(undecoded_).substr(0, count), is_utf16(encoding_) ? encoding_ : "");
  undecoded_.erase(0, count);
  cursor_ = 0;
  return true;
}

/// Where the row at the cursor ends: with its line, or with a later one that closes a quoted field.
size_t TableReader::row_end() {
  const auto line_end = [this](size_t from) { return std::min(text_.find('\n', from), text_.size()); };
  const auto is_open = [this](size_t end) {
    return ends_inside_quotes(std::string_view(text_).substr(cursor_, end - cursor_), separator_, is_exact_);
  };
  if (separator_ == ' ' || !is_open(line_end(cursor_))) return line_end(cursor_);
  if (text_.size() - cursor_ < kMaxTableLineBytes) {
    const std::string rest = text_.substr(cursor_);
    if (refill()) text_.insert(0, rest);
  }
  size_t end = line_end(cursor_);
  for (int lines = 1; lines < kMostLinesInRow && end < text_.size(); ++lines) {
    end = line_end(end + 1);
    if (!is_open(end)) return end;
  }
  return line_end(cursor_);  // the quote is never closed, so it is an ordinary character
}

bool TableReader::next() {
  fields_.clear();
  while (fields_.empty()) {
    if (cursor_ >= text_.size() && !refill()) return false;
    const size_t end = row_end();
    std::string_view row = std::string_view(text_).substr(cursor_, end - cursor_);
    cursor_ = end + 1;
    line_ += 1 + std::ranges::count(row, '\n');
    if (row.size() > kMaxTableLineBytes) {
      refuse(fmt::format("the line is longer than the limit of {} bytes. Give a table with one row a line.",
                         kMaxTableLineBytes));
    }
    if (row.starts_with(kByteOrderMark)) row.remove_prefix(kByteOrderMark.size());  // where files were joined
    if (row.size() != 5 || !row.starts_with("sep=") || line() > 1) split(row);      // Excel's note of its separator
  }
  return true;
}

void TableReader::split_only_at(char separator) {
  separator_ = separator;
  is_exact_ = true;
  fields_.clear();
  split(row_);
}

void TableReader::split_exactly(std::string_view row) {
  split_at_spaces_ = false;
  gaps_.clear();
  while (!row.empty()) {
    std::string_view rest = row.substr(std::min(row.find_first_not_of(' '), row.size()));
    std::optional<std::string> quoted = rest.starts_with('"') ? take_quoted(rest, {&separator_, 1}) : std::nullopt;
    if (!quoted) rest = row.substr(std::min(row.find(separator_), row.size()));
    fields_.push_back(quoted ? std::move(*quoted) : std::string(row.substr(0, row.size() - rest.size())));
    gaps_.push_back(rest.substr(0, 1));
    row = rest.substr(gaps_.back().size());
  }
  while (!fields_.empty() && trim(fields_.back()).empty()) fields_.pop_back();
}

void TableReader::split(std::string_view row) {
  row_ = row;
  if (is_exact_) return split_exactly(row);
  split_at_spaces_ = separator_ == ' ' || trim(row).find(separator_) == kNone;
  const std::string_view separators = split_at_spaces_ ? " \t" : std::string_view(&separator_, 1);
  const std::string_view padding = separator_ == '\t' && !split_at_spaces_ ? " " : " \t";
  const auto skip_padding = [&] { row.remove_prefix(std::min(row.find_first_not_of(padding), row.size())); };
  gaps_.clear();
  for (skip_padding(); !row.empty();) {
    if (std::optional<std::string> quoted = take_quoted(row, separators)) {
      fields_.push_back(std::move(*quoted));
    } else {
      const size_t end = std::min(row.find_first_of(separators), row.size());
      fields_.emplace_back(trim(row.substr(0, end)));
      row.remove_prefix(end);
    }
    const std::string_view gap = row;
    row.remove_prefix(std::min<size_t>(1, row.size()));
    skip_padding();
    gaps_.push_back(gap.substr(0, gap.size() - row.size()));
  }
  while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
}

std::string TableReader::joined(size_t begin, size_t end) const {
  std::string text;
  for (size_t i = begin; i < end; ++i) {
    if (i > begin) text += gaps_[i - 1];
    text += fields_.at(i);
  }
  return text;
}

double TableReader::share_read() const {
  return std::max(0.0, static_cast<double>(bytes_read_ - std::ssize(text_) + static_cast<int64_t>(cursor_))) /
         static_cast<double>(std::max<uintmax_t>(file_bytes_, 1));
}

void TableReader::refuse(std::string_view problem) const {
  throw InputError("{} {}, line {}: {}", what_, path_.string(), line(), problem);
}

std::optional<double> parse_number(std::string_view field) {
  std::string text(field.starts_with('+') ? field.substr(1) : field);
  std::ranges::replace(text, ',', '.');
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<int64_t> parse_integer(std::string_view field) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error == std::errc() && end == field.data() + field.size()) return value;
  if (field.size() > 4 && field[field.size() - 4] == ',') return std::nullopt;  // "1,000" may be 1 or a thousand
  const std::optional<double> number = parse_number(field);
  if (!number || std::abs(*number) > 0x1p53 || *number != std::trunc(*number)) return std::nullopt;
  return static_cast<int64_t>(*number);
}

}  // namespace throng
