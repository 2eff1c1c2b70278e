// What BatchNorm computes once for each channel. Its kernels share this, whether they have a CPU's shape or a GPU's.
// Each function loads all that it needs before it divides or stores, or a GPU would wait for one load after another.
#pragma once

#include <cmath>

#include "kernels/launch.hpp"
#include "kernels/network/batch_norm.hpp"

namespace throng::kernels {

template <class T>
T* or_null(const Buffer& buffer) {
  return buffer.size() > 0 ? buffer.as<T>() : nullptr;
}

/// The least value that a forward pass writes. larger(floor, value) leaves a NaN as it is.
inline float floor_of(const NormOutput& output) { return output.rectifies ? 0.0F : -INFINITY; }

/// Moments are summed as distances from a pivot, the channel's value in this row. That keeps fp32 sums precise where
/// the mean dwarfs the deviation.
KOKKOS_INLINE_FUNCTION int64_t pivot_row(int64_t rows) { return rows / 2; }

/// Turns a channel's sums about its pivot into the results of sum_moments().
struct MomentTotals {
  static constexpr int kSums = 2;

  KOKKOS_INLINE_FUNCTION void operator()(int64_t c, double sum, double squares) const {
    const double pivot = pivots[c];
    sums[c] = sum + rows * pivot;
    sums[channels + c] = squares + 2 * pivot * sum + rows * pivot * pivot;
  }

  double* sums;         ///< [2, channels]
  const float* pivots;  ///< [channels]
  int64_t rows;
  int channels;
};

/// Turns a channel's sums of dz, of dz x (x - mean) and of its slope's gradient into the results of
/// sum_norm_gradients().
struct GradientTotals {
  static constexpr int kSums = 3;

  GradientTotals(const Norm& norm, double* results, const NormGradients& into)
      : sums(results),
        inverses(norm.moments.as<float>() + norm.x.columns),
        scale(or_null<float>(into.scale)),
        bias(or_null<float>(into.bias)),
        slopes(or_null<float>(into.slopes)),
        channels(static_cast<int>(norm.x.columns)) {}

  KOKKOS_INLINE_FUNCTION void operator()(int64_t c, double plain, double weighted, double of_slope) const {
    const double of_scale = weighted * inverses[c];
    const float old_bias = bias != nullptr ? bias[c] : 0.0F;
    const float old_scale = scale != nullptr ? scale[c] : 0.0F;
    const float old_slope = slopes != nullptr ? slopes[c] : 0.0F;
    sums[c] = plain;
    sums[channels + c] = of_scale;
    if (bias != nullptr) bias[c] = old_bias + static_cast<float>(plain);
    if (scale != nullptr) scale[c] = old_scale + static_cast<float>(of_scale);
    if (slopes != nullptr) slopes[c] = old_slope + static_cast<float>(of_slope);
  }

  double* sums;  ///< [2, channels]
  const float* inverses;
  float* scale;
  float* bias;
  float* slopes;
  int channels;
};

struct Moments {
  float mean;
  float inverse;  ///< of the deviation
};

/// Where a forward pass gets its moments: from a batch's sums, from running statistics, or else as they were saved.
struct MomentSource {
  /// Exactly one of a channel's callers `saves` new moments, and adds them to the batch's statistics.
  KOKKOS_INLINE_FUNCTION Moments operator()(int64_t c, bool saves) const {
    if (means == nullptr) return {saved[c], saved[channels + c]};
    const Moments moments = sums != nullptr ? of_batch(c, saves) : Moments{means[c], inverse_of(variances[c])};
    if (saves) {
      saved[c] = moments.mean;
      saved[channels + c] = moments.inverse;
    }
    return moments;
  }

  KOKKOS_INLINE_FUNCTION Moments of_batch(int64_t c, bool saves) const {
    const double sum = sums[c];
    const double squares = sums[channels + c];
    const float old_mean = saves ? kept * means[c] : 0.0F;
    const float old_variance = saves ? kept * variances[c] : 0.0F;
    const double mean = sum / count;
    const double spread = squares / count - mean * mean;
    const double variance = spread < 0 ? 0 : spread;  // a NaN stays one
    if (saves) {
      means[c] = old_mean + static_cast<float>(share * mean);
      variances[c] = old_variance + static_cast<float>(share * variance * count / (count - 1));
    }
    return {static_cast<float>(mean), inverse_of(variance)};
  }

  KOKKOS_INLINE_FUNCTION float inverse_of(double variance) const {
    return static_cast<float>(1 / sqrt(variance + eps));
  }

  float* saved;  ///< Norm::moments
  int64_t channels;
  double eps = 0;
  float* means = nullptr;  ///< with `sums` the batch's statistics, and without them the running ones
  float* variances = nullptr;
  const double* sums = nullptr;  ///< these four are those of BatchSums
  int64_t count = 0;
  double share = 0;
  float kept = 1;
};

/// The coefficients of one channel's elements: z = (x - centre) x gain + offset.
struct Channel {
  KOKKOS_INLINE_FUNCTION void set_moments(Moments moments) {
    centre = moments.mean;
    gain *= moments.inverse;
  }

  float centre;
  float gain;
  float offset;
  float slope;
  float mean_gradient;  ///< of z
  float tilt;           ///< what the gradient loses for each unit of x - centre
  float pivot;          ///< from which a GPU's pass measures what it sums for the next norm to run
};

/// Reads a Norm's channels.
struct ChannelSource {
  explicit ChannelSource(const Norm& norm)
      : moments(norm.moments.as<float>()),
        scale(or_null<float>(norm.scale)),
        bias(or_null<float>(norm.bias)),
        slopes(or_null<float>(norm.slopes)),
        common_slope(norm.common_slope),
        channels(static_cast<int>(norm.x.columns)) {}

  /// The parameters alone, before set_moments().
  KOKKOS_INLINE_FUNCTION Channel unnormalised(int c) const {
    return {0, scale != nullptr ? scale[c] : 1.0F, bias != nullptr ? bias[c] : 0.0F,
            slopes != nullptr ? slopes[c] : common_slope};
  }

  KOKKOS_INLINE_FUNCTION Channel saved(int c) const {
    Channel channel = unnormalised(c);
    channel.set_moments({moments[c], moments[channels + c]});
    return channel;
  }

  /// `sums` are those of sum_norm_gradients(), over `count` rows.
  KOKKOS_INLINE_FUNCTION Channel for_input_gradient(int c, const double* sums, int64_t count) const {
    const double plain = sums[c];
    const double weighted = sums[channels + c];
    const float inverse = moments[channels + c];
    Channel channel = saved(c);
    channel.mean_gradient = static_cast<float>(plain / count);
    channel.tilt = static_cast<float>(weighted / count) * inverse;
    return channel;
  }

  const float* moments;
  const float* scale;
  const float* bias;
  const float* slopes;
  float common_slope;
  int channels;
};

}  // namespace throng::kernels
