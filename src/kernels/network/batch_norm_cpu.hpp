// BatchNorm's kernels in a CPU's shape: loops over long lines of elements, which vectorise. They are `static`
// because Clang otherwise leaves a call in one of the loops.
#pragma once

#include <cmath>

#include "kernels/network/batch_norm_channels.hpp"

namespace throng::kernels::cpu_norm {

constexpr int64_t kLineWidth = 512;
constexpr int64_t kCoefficients = 6;
constexpr int64_t kSums = 3;
/// Of partial sums. The count ignores the threads, so the order of a sum does too.
constexpr int64_t kMostBlocks = 32;

inline int64_t scratch_size(int64_t channels) {
  return (kCoefficients + kSums * kMostBlocks) * larger(channels, kLineWidth);
}

/// The activations reshaped to [count, width]: a line joins several rows, so that few channels still fill the lanes.
/// The pointers lead into the scratch. All but the last are [width]: a coefficient of each channel, repeated.
struct Lines {
  int64_t count;
  int width;
  int channels;
  int64_t blocks;
  int64_t folded;  ///< the first blocks, into which sum_blocks() adds the others
  float* centre;
  float* gain;
  float* offset;
  float* slope;
  float* mean_gradient;
  float* tilt;
  float* partial;  ///< [blocks, kSums, width]: the partial sums of each block of lines
};

inline Lines lines_of(const Norm& norm) {
  int64_t count = norm.x.rows;
  int64_t width = norm.x.columns;
  for (; count % 2 == 0 && 2 * width <= kLineWidth; count /= 2) width *= 2;
  const int64_t blocks = clamped<int64_t>(count / 64, 1, kMostBlocks);
  const auto part = [&](int64_t index) { return norm.scratch.as<float>() + index * width; };
  return {count,
          static_cast<int>(width),
          static_cast<int>(norm.x.columns),
          blocks,
          static_cast<int64_t>(std::sqrt(blocks)),
          part(0),
          part(1),
          part(2),
          part(3),
          part(4),
          part(5),
          part(kCoefficients)};
}

inline void spread_coefficients(const Norm& norm, const Lines& lines) {
  const ChannelSource source(norm);
  for_each(
      "norm: coefficients", lines.width, KOKKOS_LAMBDA(int64_t j) {
        const Channel channel = source.saved(static_cast<int>(j) % lines.channels);
        lines.centre[j] = channel.centre;
        lines.gain[j] = channel.gain;
        lines.offset[j] = channel.offset;
        lines.slope[j] = channel.slope;
      });
}

/// add(element, place in its line, first sum, second sum, third sum) is called for every element.
template <class Add>
static void sum_blocks(const char* label, const Lines& lines, const Add& add) {
  const Partition blocks(lines.count, lines.blocks);
  for_each_row(
      label, lines.blocks, KOKKOS_LAMBDA(const Lanes& lanes, int64_t block) {
        const int64_t width = lines.width;
        float* first = lines.partial + block * kSums * width;
        float* second = first + width;
        float* third = second + width;
        lanes.each(lines.width, [&](int j) { first[j] = second[j] = third[j] = 0; });
        const Range mine = blocks[block];
        // Four lines at a time, so that the sums mostly stay in registers. They are a quarter of the block apart: the
        // processor prefetches four separate streams well, but not neighbouring lines that are read side by side.
        const int64_t quarter = mine.size() / 4;
        for (int64_t line = mine.begin; line < mine.begin + quarter; ++line) {
          lanes.each(lines.width, [&](int j) {
            float a = 0;
            float b = 0;
            float c = 0;
            add(line * width + j, j, a, b, c);
            add((line + quarter) * width + j, j, a, b, c);
            add((line + 2 * quarter) * width + j, j, a, b, c);
            add((line + 3 * quarter) * width + j, j, a, b, c);
            first[j] += a;
            second[j] += b;
            third[j] += c;
          });
        }
        for (int64_t line = mine.begin + 4 * quarter; line < mine.end; ++line) {
          lanes.each(lines.width, [&](int j) { add(line * width + j, j, first[j], second[j], third[j]); });
        }
      });
  // A channel's total is a scalar sum, so fold the blocks first, in a loop that vectorises.
  const int64_t stride = lines.folded * kSums * lines.width;
  for_each(
      "norm: fold", stride, KOKKOS_LAMBDA(int64_t first) {
        double total = 0;
        for (int64_t at = first; at < lines.blocks * kSums * lines.width; at += stride) total += lines.partial[at];
        lines.partial[first] = static_cast<float>(total);
      });
}

/// out[element] = value(element, place in its line), which may read that element of `out`. Like sum_blocks(), it goes
/// through four streams of lines at once. The loop is not Lanes::each(), since Clang does not inline so long a body,
/// and when forced to, it leaves the loop scalar wherever that works in place.
template <class T, class Value>
static void write_lines(const char* label, const Lines& lines, T* out, const Value& value) {
  const int64_t quarter = ceil_div(lines.count, 4);
  for_each(
      label, quarter, KOKKOS_LAMBDA(int64_t line) {
        // A stream that has run out repeats the first.
        const auto start = [&](int64_t stream) {
          return (line + stream * quarter < lines.count ? line + stream * quarter : line) * lines.width;
        };
        const int64_t a = start(0), b = start(1), c = start(2), d = start(3);
#pragma omp simd
        for (int j = 0; j < lines.width; ++j) {
          const float at_a = value(a + j, j), at_b = value(b + j, j), at_c = value(c + j, j), at_d = value(d + j, j);
          out[a + j] = narrow<T>(at_a);
          out[b + j] = narrow<T>(at_b);
          out[c + j] = narrow<T>(at_c);
          out[d + j] = narrow<T>(at_d);
        }
      });
}

KOKKOS_INLINE_FUNCTION double channel_total(const Lines& lines, int64_t which, int64_t channel) {
  double total = 0;
  for (int64_t block = 0; block < lines.folded; ++block) {
    const float* sums = lines.partial + (block * kSums + which) * lines.width;
    for (int64_t j = channel; j < lines.width; j += lines.channels) total += sums[j];
  }
  return total;
}

template <class T>
static void sum_moments_of(const Norm& norm, double* sums) {
  const Lines lines = lines_of(norm);
  const T* x = norm.x.as<T>();
  const int64_t rows = norm.x.rows;
  for_each(
      "norm: pivots", lines.width, KOKKOS_LAMBDA(int64_t j) {
        lines.centre[j] = widen(x[pivot_row(rows) * lines.channels + static_cast<int>(j) % lines.channels]);
      });
  sum_blocks(
      "norm: moments", lines, KOKKOS_LAMBDA(int64_t at, int j, float& sum, float& squares, float& /*unused*/) {
        const float distance = widen(x[at]) - lines.centre[j];
        sum += distance;
        squares += distance * distance;
      });
  const MomentTotals totals{sums, lines.centre, rows, lines.channels};
  for_each(
      "norm: total moments", lines.channels,
      KOKKOS_LAMBDA(int64_t c) { totals(c, channel_total(lines, 0, c), channel_total(lines, 1, c)); });
}

template <class T>
static void normalise_as(const Norm& norm, const MomentSource& moments, const T* residual, float floor, T* out) {
  const Lines lines = lines_of(norm);
  const T* x = norm.x.as<T>();
  for_each("norm: set moments", lines.channels, KOKKOS_LAMBDA(int64_t c) { moments(c, /*saves=*/true); });
  spread_coefficients(norm, lines);
  const auto output = KOKKOS_LAMBDA(int64_t at, int j) {
    const float z = (widen(x[at]) - lines.centre[j]) * lines.gain[j] + lines.offset[j];
    const float leaked = z * lines.slope[j];
    return z > 0 ? z : leaked;
  };
  const auto alone = KOKKOS_LAMBDA(int64_t at, int j) { return larger(floor, output(at, j)); };
  const auto summed = KOKKOS_LAMBDA(int64_t at, int j) { return larger(floor, output(at, j) + widen(residual[at])); };
  if (residual == nullptr) return write_lines("norm: forward", lines, out, alone);
  write_lines("norm: forward", lines, out, summed);
}

template <class T>
static void sum_gradients_of(const Norm& norm, const T* gradient, double* sums, const NormGradients& into) {
  const Lines lines = lines_of(norm);
  const T* x = norm.x.as<T>();
  spread_coefficients(norm, lines);
  sum_blocks(
      "norm: gradient sums", lines, KOKKOS_LAMBDA(int64_t at, int j, float& plain, float& weighted, float& of_slope) {
        const float distance = widen(x[at]) - lines.centre[j];
        const float z = distance * lines.gain[j] + lines.offset[j];
        const float dy = widen(gradient[at]);
        const float leaked = dy * lines.slope[j];
        const float dz = z > 0 ? dy : leaked;
        plain += dz;
        weighted += dz * distance;
        of_slope += dy * (z > 0 ? 0.0F : z);
      });
  const GradientTotals totals(norm, sums, into);
  for_each(
      "norm: total gradients", lines.channels, KOKKOS_LAMBDA(int64_t c) {
        totals(c, channel_total(lines, 0, c), channel_total(lines, 1, c), channel_total(lines, 2, c));
      });
}

template <class T>
static void input_gradient_as(const Norm& norm, const T* gradient, const double* sums, int64_t count, const T* addend,
                              T* out) {
  const Lines lines = lines_of(norm);
  const T* x = norm.x.as<T>();
  const ChannelSource source(norm);
  spread_coefficients(norm, lines);
  for_each(
      "norm: gradient coefficients", lines.width, KOKKOS_LAMBDA(int64_t j) {
        const Channel channel = source.for_input_gradient(static_cast<int>(j) % lines.channels, sums, count);
        lines.mean_gradient[j] = channel.mean_gradient;
        lines.tilt[j] = channel.tilt;
      });
  const auto of_input = KOKKOS_LAMBDA(int64_t at, int j) {
    const float distance = widen(x[at]) - lines.centre[j];
    const float dy = widen(gradient[at]);
    const float leaked = dy * lines.slope[j];
    const float dz = distance * lines.gain[j] + lines.offset[j] > 0 ? dy : leaked;
    return (dz - lines.mean_gradient[j] - distance * lines.tilt[j]) * lines.gain[j];
  };
  const auto summed = KOKKOS_LAMBDA(int64_t at, int j) { return of_input(at, j) + widen(addend[at]); };
  if (addend == nullptr) return write_lines("norm: backward", lines, out, of_input);
  write_lines("norm: backward", lines, out, summed);
}

}  // namespace throng::kernels::cpu_norm
