#include "formats/tables/csv_reader.hpp"

#include <algorithm>
#include <utility>

#include "core/activity.hpp"
#include "core/encodings.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

constexpr int64_t kChunkBytes = 256 * kKiB;
constexpr int64_t kBytesThatShowTheEncoding = 512;

/// Whether UTF-16 text ends with the first half of a surrogate pair.
bool ends_inside_character(std::string_view bytes, std::string_view encoding) {
  const auto high_byte = static_cast<unsigned char>(bytes[bytes.size() - (encoding == "UTF-16BE" ? 2 : 1)]);
  return (high_byte & 0xFC) == 0xD8;
}

}  // namespace

bool is_utf8_file(const Path& path) {
  PlainFile file(path);
  for (int64_t at = 0; at < file.size(); beat()) {
    const std::string bytes = file.read(at, kChunkBytes + 1);
    if (at == 0 && bytes.starts_with(kByteOrderMark)) return true;
    const std::string_view characters = utf8_prefix(bytes, kChunkBytes);
    if (characters.empty() || !is_valid_utf8(characters)) return false;
    at += std::ssize(characters);
  }
  return true;
}

CsvReader::CsvReader(const Path& path, char separator, std::string encoding)
    : path_(path), file_(path), separator_(separator), encoding_(std::move(encoding)) {
  const std::string_view detected = detect_encoding(file_.read(0, kBytesThatShowTheEncoding));
  if (!is_utf16(detected)) return;
  utf16_ = detected == "UTF-16BE" ? "UTF-16BE" : "UTF-16LE";
  encoding_.clear();
}

bool CsvReader::read_up_to(size_t at) {
  while (at >= text_.size() && bytes_read_ < file_.size()) {
    std::string bytes = file_.read(bytes_read_, kChunkBytes);
    if (!utf16_.empty() && std::ssize(bytes) == kChunkBytes && ends_inside_character(bytes, utf16_)) {
      bytes += file_.read(bytes_read_ + kChunkBytes, 2);
    }
    bytes_read_ += std::ssize(bytes);
    const std::string text = utf16_.empty() ? bytes : to_utf8(bytes, utf16_);
    if (!utf16_.empty() && text == bytes) {
      throw InputError("the table {} is not valid UTF-16 after line {}. Save it again, as UTF-8.", path_.string(),
                       line_);
    }
    text_ += text;
  }
  return at < text_.size();
}

size_t CsvReader::after_spaces(size_t at) {
  while (separator_ != ' ' && at - row_begin_ <= kMaxCsvRowBytes && holds(at, ' ')) ++at;
  return at;
}

bool CsvReader::ends_field(size_t at) {
  return !has(at) || text_[at] == separator_ || text_[at] == '\n' || text_[at] == '\r';
}

/// If the field at the cursor starts with a quotation, moves that into `field`.
void CsvReader::take_quoted(std::string& field, bool may_span_lines) {
  const size_t opening = after_spaces(cursor_);
  if (!holds(opening, '"')) return;
  std::string text;
  for (size_t at = opening + 1; has(at) && at - row_begin_ <= kMaxCsvRowBytes; ++at) {
    if (!may_span_lines && (text_[at] == '\n' || text_[at] == '\r')) break;
    if (text_[at] != '"') {
      text += text_[at];
    } else if (holds(at + 1, '"')) {
      text += text_[++at];
    } else {
      // As in pandas, the field may go on after the quotation. After a line break, that is another row's quote.
      const bool may_go_on = opening == cursor_ && text.find_first_of("\r\n") == std::string::npos;
      if (!may_go_on && !ends_field(after_spaces(at + 1))) break;
      field = std::move(text);
      cursor_ = at + 1;
      return;
    }
  }
  if (opening == cursor_) has_open_quote_ = true;
}

void CsvReader::read_row(bool may_span_lines) {
  if (cursor_ >= kChunkBytes) text_.erase(0, std::exchange(cursor_, 0));
  // A mark may start any row, where files were joined.
  if (has(cursor_ + 2) && std::string_view(text_).substr(cursor_).starts_with(kByteOrderMark)) {
    cursor_ += kByteOrderMark.size();
  }
  row_begin_ = cursor_;
  line_ = next_line_;
  fields_.clear();
  has_open_quote_ = false;
  for (bool has_more = true; has_more;) {
    std::string& field = fields_.emplace_back();
    take_quoted(field, may_span_lines);
    const size_t begin = cursor_;
    while (cursor_ - row_begin_ <= kMaxCsvRowBytes && !ends_field(cursor_)) ++cursor_;
    if (cursor_ - row_begin_ > kMaxCsvRowBytes) {
      throw InputError(
          "the table {}, line {}: the row is longer than the limit of {}. Give a table with one row a line.",
          path_.string(), line_, format_bytes(kMaxCsvRowBytes));
    }
    field.append(text_, begin, cursor_ - begin);
    if (!encoding_.empty()) field = to_utf8(field, encoding_);
    has_more = holds(cursor_, separator_);
    if (has(cursor_)) ++cursor_;
  }
  for (size_t at = row_begin_; at < cursor_; ++at) {
    // The LF of a CR LF is a blank row of its own, and counts the line.
    next_line_ += text_[at] == '\n' || (text_[at] == '\r' && !holds(at + 1, '\n')) ? 1 : 0;
  }
}

bool CsvReader::next() {
  while (has(cursor_)) {
    read_row(/*may_span_lines=*/true);
    if (std::ranges::any_of(fields_, [](const std::string& field) { return !trim(field).empty(); })) return true;
  }
  return false;
}

void CsvReader::cut_at_line_end() {
  cursor_ = row_begin_;
  next_line_ = line_;
  read_row(/*may_span_lines=*/false);
}

bool CsvReader::was_utf8_already() const {
  if (encoding_.empty()) return false;
  const std::string_view row = std::string_view(text_).substr(row_begin_, cursor_ - row_begin_);
  return std::ranges::any_of(row, [](unsigned char byte) { return byte >= 0x80; }) && is_valid_utf8(row);
}

double CsvReader::share_read() const {
  const int64_t bytes = std::max<int64_t>(0, bytes_read_ - std::ssize(text_) + static_cast<int64_t>(cursor_));
  return static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(file_.size(), 1));
}

}  // namespace throng
