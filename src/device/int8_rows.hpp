// Approximate products in 8-bit integers, which a CPU with VNNI multiplies twice as fast as bf16 or int16. A bound on
// the rounding that held for any row would be too wide to be of use, so each row's rounding is measured.
#pragma once

#include <vector>

#include "device/array.hpp"

namespace throng {

/// Rows on the host, each scaled to a largest magnitude of 127 and rounded.
class Int8Rows {
 public:
  /// Up to this length no sum overflows, and rounding moves a row by at most half of its norm.
  static constexpr int64_t kLongestRow = 16384;

  /// Whether LibTorch's sums are exact. They saturate if oneDNN is kept from using the processor's VNNI.
  static bool sums_are_exact();
  /// Whether the products of such rows are exact, and faster than 16-bit ones.
  static bool is_fast(Space space, int64_t length);

  Int8Rows(int64_t capacity, int64_t length);

  /// `rows` is [at most capacity, length] fp32, and finite.
  void set(const Buffer& rows);
  /// Rounding has moved each of `rows` by at most this fraction of its norm, or else by less than 1e-31.
  double rounding(Range rows) const;
  /// The same for each row alone.
  const std::vector<float>& roundings() const { return roundings_; }
  /// Fills `out`, [rows, other's rows] fp32, with the dot products of `rows` and all rows of `other`.
  void multiply(Range rows, const Int8Rows& other, const Buffer& out) const;

 private:
  int64_t length_;
  Array values_;                  ///< [capacity, length or more] signed bytes; rows are padded with zeros
  std::vector<float> steps_;      ///< [rows] what an integer 1 stands for
  std::vector<float> roundings_;  ///< [rows] see rounding()
};

}  // namespace throng
