#include "formats/tables/csv_writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/partition.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

constexpr int64_t kWriteBytes = kMiB;
constexpr std::string_view kDigits = "0123456789";
/// Excel shows and saves longer numbers as 1.23457E+11.
constexpr size_t kMostKeptDigits = 11;

/// Whether a run of letters, in lower case, may be part of a number, a date or a time.
bool belongs_to_a_value(const std::string& word) {
  static const std::set<std::string> kWords{"e", "t", "z", "a", "p", "am", "pm"};
  if (kWords.contains(word)) return true;
  // Excel takes any start of a month's name from three letters on.
  return word.size() >= 3 &&
         std::string_view(" january february march april may june july august september october november december")
                 .find(" " + word) != std::string_view::npos;
}

/// Errs towards true, since an apostrophe too many loses nothing.
bool looks_like_a_value(std::string_view text) {
  const std::string lower = lower_case(text);
  if (lower == "true" || lower == "false") return true;
  if (lower.find_first_of(kDigits) == std::string::npos || lower.find('_') != std::string::npos) return false;
  if (lower.find_first_not_of(kDigits) == std::string::npos) {
    return lower.size() > kMostKeptDigits || (lower.size() > 1 && lower.front() == '0');
  }
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  for (size_t start = lower.find_first_of(kLetters); start != std::string::npos;) {
    const size_t end = lower.find_first_not_of(kLetters, start);
    const std::string word = lower.substr(start, end - start);
    if (!belongs_to_a_value(word) || (start == 0 && word.size() < 3)) return false;
    start = lower.find_first_of(kLetters, end);
  }
  return true;
}

}  // namespace

std::string guard_cell(std::string_view text) {
  const bool starts_oddly = text.find_first_of("'=+-@# \t\r\n") == 0;
  return (starts_oddly || looks_like_a_value(text) ? "'" : "") + std::string(text);
}

std::string_view unguard_cell(std::string_view cell) {
  return cell.starts_with('\'') && guard_cell(cell.substr(1)) == cell ? cell.substr(1) : cell;
}

CsvField::CsvField(std::string_view text) : written(guard_cell(text)) {
  // Spreadsheets in many countries split at semicolons.
  if (written.find_first_of(",;\"\t\r\n") == std::string::npos && !written.ends_with(' ')) return;
  std::string quoted = "\"";
  for (const char letter : written) quoted.append(letter == '"' ? 2 : 1, letter);
  written = quoted + '"';
}

CsvField::CsvField(double number) : written(std::isfinite(number) ? fmt::format("{:.6f}", number) : "") {}

std::string csv_row(std::initializer_list<CsvField> fields) {
  std::string row;
  for (const CsvField& field : fields) row.append(field.written).push_back(',');
  row.back() = '\n';
  return row;
}

CsvWriter::CsvWriter(const Path& path, std::initializer_list<CsvField> header)
    : path_(path), file_(path, PlainFile::Mode::kCreate) {
  add(header);
}

void CsvWriter::add_rows(std::string_view rows) {
  is_ascii_ = is_ascii_ && std::ranges::all_of(rows, [](unsigned char byte) { return byte < 128; });
  unwritten_ += rows;
  if (std::ssize(unwritten_) >= kWriteBytes) file_.append(as_bytes(std::exchange(unwritten_, {})));
}

void CsvWriter::close() {
  file_.append(as_bytes(unwritten_));
  if (is_ascii_) {
    file_.sync();
  } else {
    std::filesystem::remove(path_);  // and it stays readable through file_
    PlainFile marked(path_, PlainFile::Mode::kCreate);
    marked.append(as_bytes(kByteOrderMark));
    for (const Range part : chunks({0, file_.size()}, kWriteBytes)) {
      marked.append(as_bytes(file_.read(part.begin, part.size())));
    }
    marked.sync();
    marked.close();
  }
  file_.close();
}

}  // namespace throng
