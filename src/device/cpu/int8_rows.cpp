#include "device/int8_rows.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/_int_mm.h>

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "device/aten.hpp"

namespace throng {
namespace {

constexpr int8_t kLargestInteger = 127;
/// A row whose values all lie below this becomes zeros, since its scale might overflow.
constexpr float kNegligible = 1e-34F;
/// With shorter rows, a product's time goes into writing its results.
constexpr int64_t kShortestFastRow = 128;
/// Shorter rows are padded. A matrix of one column looks transposed to LibTorch, whose int8 product is then wrong.
constexpr int64_t kShortestStoredRow = 4;
constexpr int64_t kRowsPerTask = 16;

struct RoundedRow {
  float step = 0;
  float rounding = 0;
};

RoundedRow round_row(const float* from, int64_t length, int8_t* to) {
  int32_t largest_bits = 0;  // magnitudes compare as their bits do, and an integer maximum vectorises
  for (int64_t k = 0; k < length; ++k) {
    largest_bits = std::max(largest_bits, reinterpret_bits<int32_t>(std::abs(from[k])));
  }
  const auto largest = reinterpret_bits<float>(largest_bits);
  if (largest < kNegligible) {
    std::fill_n(to, length, 0);
    return {};
  }
  const float scale = kLargestInteger / largest;
  float squares = 0;
  float lost_squares = 0;
#pragma omp simd reduction(+ : squares, lost_squares)
  for (int64_t k = 0; k < length; ++k) {
    const float scaled = from[k] * scale;
    const float whole = std::nearbyint(scaled);
    to[k] = static_cast<int8_t>(whole);
    squares += scaled * scaled;
    lost_squares += (scaled - whole) * (scaled - whole);
  }
  // The margins cover the fp32 arithmetic of the two sums, and of the scaling.
  return {largest / kLargestInteger, std::sqrt(lost_squares / squares) * 1.002F + 0x1p-21F};
}

/// sums = a b^T. `a` and `b` hold signed bytes, and `sums` is int32.
void multiply_bytes(const Buffer& a, const Buffer& b, const Buffer& sums) {
  at::Tensor result = as_tensor(sums);
  at::_int_mm_out(result, as_tensor(a).view(at::kChar), as_tensor(b).view(at::kChar).t());
}

bool has_vnni() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

}  // namespace

bool Int8Rows::sums_are_exact() {
  static const bool are_exact = [] {
    constexpr int64_t kSide = 64;
    const std::vector<uint8_t> largest(kSide * kSide, kLargestInteger);
    std::vector<int32_t> sums(kSide * kSide);
    multiply_bytes(host_buffer(largest, kSide), host_buffer(largest, kSide), host_buffer(sums, kSide));
    return std::ranges::count(sums, kSide * kLargestInteger * kLargestInteger) == std::ssize(sums);
  }();
  return are_exact;
}

bool Int8Rows::is_fast(Space space, int64_t length) {
  // LibTorch gives the product to oneDNN only with VNNI, and otherwise runs a plain loop.
  return space == Space::kHost && kShortestFastRow <= length && length <= kLongestRow && has_vnni() &&
         at::hasMKLDNN() && at::globalContext().userEnabledMkldnn() && sums_are_exact();
}

Int8Rows::Int8Rows(int64_t capacity, int64_t length)
    : length_(length), values_(Device{}, DType::kUInt8, capacity, std::max(length, kShortestStoredRow)) {}

void Int8Rows::set(const Buffer& rows) {
  require(
      rows.space == Space::kHost && rows.rows <= values_.rows && rows.columns == length_ && rows.columns <= kLongestRow,
      "rows that are rounded to int8 must be on the host, and fit their memory");
  steps_.resize(rows.rows);
  roundings_.resize(rows.rows);
  at::parallel_for(0, rows.rows, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const RoundedRow row =
          round_row(rows.as<float>() + i * length_, length_, static_cast<int8_t*>(values_.data) + i * values_.columns);
      steps_[i] = row.step;
      roundings_[i] = row.rounding;
    }
  });
}

double Int8Rows::rounding(Range rows) const {
  return *std::max_element(roundings_.begin() + rows.begin, roundings_.begin() + rows.end);
}

void Int8Rows::multiply(Range rows, const Int8Rows& other, const Buffer& out) const {
  require(out.rows == rows.size() && out.columns == std::ssize(other.steps_) && rows.end <= std::ssize(steps_),
          "a product's factors must fit each other and its output");
  Buffer sums = out;  // each is replaced in place by its scaled value
  sums.type = DType::kInt32;
  multiply_bytes(values_.slice(rows), other.values_.first(out.columns), sums);
  at::parallel_for(0, out.rows, kRowsPerTask, [&](int64_t begin, int64_t end) {
    const int64_t columns = out.columns;
    const float* column_steps = other.steps_.data();
    for (int64_t i = begin; i < end; ++i) {
      float* row = out.as<float>() + i * columns;
      const float row_step = steps_[rows.begin + i];
#pragma omp simd
      for (int64_t j = 0; j < columns; ++j) {
        row[j] = static_cast<float>(reinterpret_bits<int32_t>(row[j])) * row_step * column_steps[j];
      }
    }
  });
}

}  // namespace throng
