// Rounds a block of a factor to 16-bit integers, and lays it out as multiply_tile() reads it. A line is a row of the
// left factor or a column of the right one.
#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <new>
#include <vector>

#include "core/buffer.hpp"
#include "core/prefetch.hpp"
#include "device/cpu/int16_tile.hpp"

namespace throng::int16 {

constexpr int64_t kSegment = 512;
constexpr double kLargestNorm = 32000;  ///< of a scaled segment, which rounding must not carry to 2^15
constexpr double kSmallestNorm = 1e-30;

/// A segment's quantisation step: the power of two that an integer 1 stands for. NaN if the segment is not finite.
inline float step_of(double sum_of_squares) {
  const auto least = static_cast<float>(std::max(std::sqrt(sum_of_squares), kSmallestNorm) / kLargestNorm);
  const auto power = reinterpret_bits<float>((reinterpret_bits<uint32_t>(least) + 0x7FFFFFU) & 0x7F800000U);
  return std::isfinite(least) ? power : NAN;
}

/// The nearest integer's lowest 16 bits. Unlike a cast, it is defined for a NaN.
inline uint32_t rounded(float value) { return reinterpret_bits<uint32_t>(value + 12582912.0F) & 0xFFFFU; }

/// A matrix from one of its elements down, `width` columns wide.
template <class T>
struct Source {
  Source(const Buffer& matrix, int64_t top, int64_t left, int columns)
      : first(matrix.as<T>() + top * matrix.columns + left),
        stride(matrix.columns),
        height(matrix.rows - top),
        width(columns) {}

  const T* row(int64_t i) const { return first + i * stride; }
  /// As row(), and prefetches a later row.
  const T* next_row(int64_t i) const {
    const int64_t ahead = i + (width > 256 ? 2 : 8);
    if (ahead < height) prefetch(row(ahead), width);
    return row(i);
  }

  const T* first;
  int64_t stride;
  int64_t height;
  int width;
};

/// One segment of many lines, in panels of kWidth lines. A panel is [pairs, kWidth] Pair; the last is padded with
/// zeros.
template <int kWidth>
class Panels {
 public:
  explicit Panels(int64_t most_lines)
      : pairs_(new (kAlignment) Pair[most_lines / kWidth * kStride]), steps_(most_lines) {}

  const Pair* panel(int64_t first_line) const { return pairs_.get() + first_line / kWidth * kStride; }
  const float* steps(int64_t first_line) const { return steps_.data() + first_line; }

  /// `lines` are the matrix's rows, or its columns if `are_columns`.
  void pack(const Buffer& matrix, bool are_columns, Range lines, Range segment) {
    matrix.type == DType::kBFloat16 ? pack_as<BFloat16>(matrix, are_columns, lines, segment)
                                    : pack_as<float>(matrix, are_columns, lines, segment);
  }

 private:
  /// The extra cache line keeps panels from falling on the same sets of the cache.
  static constexpr int64_t kStride = kSegment / 2 * kWidth + 16;
  static constexpr int kStrip = 128;
  static constexpr std::align_val_t kAlignment{64};

  struct Delete {
    void operator()(Pair* pairs) const { operator delete[](pairs, kAlignment); }
  };

  Pair* mutable_panel(int64_t first_line) { return pairs_.get() + first_line / kWidth * kStride; }

  template <class T>
  void pack_as(const Buffer& matrix, bool are_columns, Range lines, Range segment) {
    const Chunks groups(lines.size(), are_columns ? kStrip : kWidth);
    const auto length = static_cast<int>(segment.size());
    at::parallel_for(0, groups.count(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t line = groups[group].begin;
        const auto count = static_cast<int>(groups[group].size());
        if (are_columns) {
          pack_columns(Source<T>(matrix, segment.begin, lines.begin + line, count), line, length);
        } else {
          pack_rows(Source<T>(matrix, lines.begin + line, segment.begin, length), line, count);
        }
      }
    });
  }

  /// Packs one panel from `count` rows.
  template <class T>
  void pack_rows(const Source<T>& source, int64_t first_line, int count) {
    const int length = source.width;
    alignas(64) Pair lines[kWidth][kSegment / 2];
    const int pairs = (length + 1) / 2;
    for (int i = 0; i < count; ++i) {
      const T* row = source.next_row(i);
      double squares = 0;
#pragma omp simd reduction(+ : squares) simdlen(16)
      for (int k = 0; k < length; ++k) squares += static_cast<double>(widen(row[k])) * widen(row[k]);
      const float scale = 1 / (steps_[first_line + i] = step_of(squares));
#pragma omp simd
      for (int k = 0; k < length / 2; ++k) {
        lines[i][k] = rounded(widen(row[2 * k]) * scale) | rounded(widen(row[2 * k + 1]) * scale) << 16;
      }
      if (length % 2 == 1) lines[i][pairs - 1] = rounded(widen(row[length - 1]) * scale);
    }
    for (int i = count; i < kWidth; ++i) std::fill_n(lines[i], pairs, 0);
    Pair* out = mutable_panel(first_line);
    for (int k = 0; k < pairs; ++k) {
      for (int i = 0; i < kWidth; ++i) out[k * kWidth + i] = lines[i][k];
    }
  }

  /// Packs the panels of up to kStrip columns.
  template <class T>
  void pack_columns(const Source<T>& source, int64_t first_line, int length) {
    const int count = source.width;
    double squares[kStrip] = {};
    for (int k = 0; k < length; ++k) {
      const T* row = source.next_row(k);
#pragma omp simd
      for (int i = 0; i < count; ++i) squares[i] += static_cast<double>(widen(row[i])) * widen(row[i]);
    }
    float scales[kStrip];
    for (int i = 0; i < count; ++i) scales[i] = 1 / (steps_[first_line + i] = step_of(squares[i]));
    const T zeros[kStrip] = {};
    Pair pairs[kStrip] = {};
    Pair* out = mutable_panel(first_line);
    for (int k = 0; k < length; k += 2) {
      const T* low = source.next_row(k);
      const T* high = k + 1 < length ? source.next_row(k + 1) : zeros;
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        pairs[i] = rounded(widen(low[i]) * scales[i]) | rounded(widen(high[i]) * scales[i]) << 16;
      }
      for (int i = 0; i < count; i += kWidth) {
        std::copy_n(pairs + i, kWidth, out + i / kWidth * kStride + k / 2 * kWidth);
      }
    }
  }

  std::unique_ptr<Pair[], Delete> pairs_;
  std::vector<float> steps_;  ///< [lines], each one's quantisation step
};

}  // namespace throng::int16
