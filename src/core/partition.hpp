// The one place where a range is split.
#pragma once

#include <cstdint>
#include <vector>

#include "core/portable.hpp"

namespace throng {

THRONG_PORTABLE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The integers from `begin` up to, and without, `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  THRONG_PORTABLE int64_t size() const { return end - begin; }
  THRONG_PORTABLE bool empty() const { return end == begin; }
  THRONG_PORTABLE bool contains(int64_t index) const { return begin <= index && index < end; }
  THRONG_PORTABLE Range shifted(int64_t by) const { return {begin + by, end + by}; }
  /// The overlap, which may be empty.
  THRONG_PORTABLE Range intersect(Range other) const {
    const int64_t first = begin > other.begin ? begin : other.begin;
    const int64_t last = end < other.end ? end : other.end;
    return {first, last > first ? last : first};
  }
  bool operator==(const Range&) const = default;
};

/// [0, total) in contiguous parts whose sizes differ by at most one: part i starts at floor(i x total / parts).
/// With more parts than items some are empty, wherever they fall. total x parts must fit 63 bits.
class Partition {
 public:
  THRONG_PORTABLE Partition(int64_t total, int64_t parts) : total_(total), parts_(parts) {}

  THRONG_PORTABLE int64_t total() const { return total_; }
  THRONG_PORTABLE int64_t parts() const { return parts_; }
  THRONG_PORTABLE int64_t largest() const { return ceil_div(total_, parts_); }
  THRONG_PORTABLE Range operator[](int64_t part) const {
    return {part * total_ / parts_, (part + 1) * total_ / parts_};
  }
  THRONG_PORTABLE int64_t owner(int64_t index) const { return ((index + 1) * parts_ - 1) / total_; }

 private:
  int64_t total_;
  int64_t parts_;
};

/// [0, total) in pieces of `size`, of which the last may be shorter.
class Chunks {
 public:
  Chunks(int64_t total, int64_t size) : total_(total), size_(size) {}

  int64_t count() const { return total_ > 0 ? (total_ - 1) / size_ + 1 : 0; }
  Range operator[](int64_t index) const { return Range{0, size_}.shifted(index * size_).intersect({0, total_}); }

 private:
  int64_t total_;
  int64_t size_;
};

/// The same of any range, as a list.
inline std::vector<Range> chunks(Range range, int64_t size) {
  const Chunks all(range.size(), size);
  std::vector<Range> pieces(all.count());
  for (int64_t index = 0; index < all.count(); ++index) pieces[index] = all[index].shifted(range.begin);
  return pieces;
}

}  // namespace throng
