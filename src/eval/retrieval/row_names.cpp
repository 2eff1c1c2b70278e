#include "eval/retrieval/row_names.hpp"

#include <algorithm>
#include <numeric>

#include "core/activity.hpp"

namespace throng {
namespace {

/// Reading this many rows that are not wanted costs about as much as starting another read.
constexpr int64_t kMostRowsBetween = 256;
constexpr int64_t kMostRowsInRead = 1 << 16;

}  // namespace

RowNames::RowNames(std::vector<const EmbeddingFile*> files) : files_(std::move(files)) {
  for (const EmbeddingFile* file : files_) first_rows_.push_back(first_rows_.back() + file->rows());
}

bool RowNames::has_names() const { return std::ranges::any_of(files_, &EmbeddingFile::has_names); }

std::vector<std::string> RowNames::names(Range rows) const {
  std::vector<std::string> all;
  for (size_t file = 0; file < files_.size(); ++file) {
    const Range common = rows.intersect({first_rows_[file], first_rows_[file + 1]});
    if (common.empty()) continue;
    if (files_[file]->has_names()) {
      std::ranges::move(files_[file]->names(common.shifted(-first_rows_[file])), std::back_inserter(all));
    } else {
      for (int64_t row = common.begin; row < common.end; ++row) all.push_back(std::to_string(row));
    }
  }
  return all;
}

std::vector<RowName> RowNames::look_up(std::span<const int64_t> rows) const {
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t place) { return rows[place] < 0; });
  std::ranges::sort(order, {}, [&](size_t place) { return rows[place]; });
  std::vector<RowName> found(rows.size());
  for (size_t begin = 0, end = 0; begin < order.size(); begin = end, beat()) {
    Range read{rows[order[begin]], rows[order[begin]]};
    const size_t file = std::ranges::upper_bound(first_rows_, read.begin) - first_rows_.begin() - 1;
    const int64_t limit = std::min(first_rows_[file + 1], read.begin + kMostRowsInRead);
    while (end < order.size() && rows[order[end]] < std::min(limit, read.end + kMostRowsBetween)) {
      read.end = rows[order[end++]] + 1;
    }
    const std::vector<std::string> read_names = names(read);
    const std::vector<std::string> classes = files_[file]->classes(read.shifted(-first_rows_[file]));
    for (const size_t place : std::span(order).subspan(begin, end - begin)) {
      const int64_t at = rows[place] - read.begin;
      found[place] = {read_names[at], classes[at]};
    }
  }
  return found;
}

}  // namespace throng
