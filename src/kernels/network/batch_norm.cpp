#include "kernels/network/batch_norm.hpp"

#include <cmath>

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

constexpr int64_t kLineWidth = 512;
constexpr int64_t kCoefficients = 6;
constexpr int64_t kSums = 3;

/// Enough blocks of partial sums to fill the device. The count ignores the threads, so the order of a sum does too.
constexpr int64_t most_blocks(Space space) { return space == Space::kCuda ? 1024 : 32; }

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
  float* tilt;     ///< what the gradient loses for each unit of x - centre
  float* partial;  ///< [blocks, kSums, width]: the partial sums of each block of lines
};

Lines lines_of(const Norm& norm) {
  int64_t count = norm.x.rows;
  int64_t width = norm.x.columns;
  for (; count % 2 == 0 && 2 * width <= kLineWidth; count /= 2) width *= 2;
  const int64_t blocks = clamped<int64_t>(count / 64, 1, most_blocks(norm.x.space));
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

template <class T>
T* or_null(const Buffer& buffer) {
  return buffer.size() > 0 ? buffer.as<T>() : nullptr;
}

void spread_coefficients(const Norm& norm, const Lines& lines) {
  const float* moments = norm.moments.as<float>();
  const float* scale = or_null<float>(norm.scale);
  const float* bias = or_null<float>(norm.bias);
  const float* slopes = or_null<float>(norm.slopes);
  const float common_slope = norm.common_slope;
  for_each(
      "norm: coefficients", lines.width, KOKKOS_LAMBDA(int64_t j) {
        const int c = static_cast<int>(j) % lines.channels;
        lines.centre[j] = moments[c];
        lines.gain[j] = moments[lines.channels + c] * (scale != nullptr ? scale[c] : 1.0F);
        lines.offset[j] = bias != nullptr ? bias[c] : 0.0F;
        lines.slope[j] = slopes != nullptr ? slopes[c] : common_slope;
      });
}

/// add(element, place in its line, first sum, second sum, third sum) is called for every element.
template <class Add>
void sum_blocks(const char* label, const Lines& lines, const Add& add) {
  const Partition blocks(lines.count, lines.blocks);
  for_each_row(
      label, lines.blocks, KOKKOS_LAMBDA(const Lanes& lanes, int64_t block) {
        const int64_t width = lines.width;
        float* first = lines.partial + block * kSums * width;
        float* second = first + width;
        float* third = second + width;
        lanes.each(lines.width, [&](int j) { first[j] = second[j] = third[j] = 0; });
        const Range mine = blocks[block];
        int64_t line = mine.begin;
        for (; line + 4 <= mine.end; line += 4) {  // four at a time, so that the sums mostly stay in registers
          lanes.each(lines.width, [&](int j) {
            float a = 0;
            float b = 0;
            float c = 0;
            add(line * width + j, j, a, b, c);
            add((line + 1) * width + j, j, a, b, c);
            add((line + 2) * width + j, j, a, b, c);
            add((line + 3) * width + j, j, a, b, c);
            first[j] += a;
            second[j] += b;
            third[j] += c;
          });
        }
        for (; line < mine.end; ++line) {
          lanes.each(lines.width, [&](int j) { add(line * width + j, j, first[j], second[j], third[j]); });
        }
      });
  // One thread adds up each channel's total. On a GPU it would take too long over all blocks, so fold them first.
  const int64_t stride = lines.folded * kSums * lines.width;
  for_each(
      "norm: fold", stride, KOKKOS_LAMBDA(int64_t first) {
        double total = 0;
        for (int64_t at = first; at < lines.blocks * kSums * lines.width; at += stride) total += lines.partial[at];
        lines.partial[first] = static_cast<float>(total);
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
void sum_moments_of(const Norm& norm, double* sums) {
  const Lines lines = lines_of(norm);
  const T* x = norm.x.as<T>();
  const int64_t rows = norm.x.rows;
  // Subtracting one of the channel's own values keeps fp32 sums precise where the mean dwarfs the deviation.
  for_each(
      "norm: pivots", lines.width, KOKKOS_LAMBDA(int64_t j) {
        lines.centre[j] = widen(x[rows / 2 * lines.channels + static_cast<int>(j) % lines.channels]);
      });
  sum_blocks(
      "norm: moments", lines, KOKKOS_LAMBDA(int64_t at, int j, float& sum, float& squares, float& /*unused*/) {
        const float distance = widen(x[at]) - lines.centre[j];
        sum += distance;
        squares += distance * distance;
      });
  for_each(
      "norm: total moments", lines.channels, KOKKOS_LAMBDA(int64_t c) {
        const double pivot = lines.centre[c];
        const double sum = channel_total(lines, 0, c);
        sums[c] = sum + rows * pivot;
        sums[lines.channels + c] = channel_total(lines, 1, c) + 2 * pivot * sum + rows * pivot * pivot;
      });
}

template <class T>
void normalise_as(const Norm& norm, const T* residual, T* out) {
  const Lines lines = lines_of(norm);
  const T* x = norm.x.as<T>();
  spread_coefficients(norm, lines);
  for_each_row(
      "norm: forward", lines.count, KOKKOS_LAMBDA(const Lanes& lanes, int64_t line) {
        const int64_t start = line * lines.width;
        const auto output = [&](int j) {
          const float z = (widen(x[start + j]) - lines.centre[j]) * lines.gain[j] + lines.offset[j];
          const float leaked = z * lines.slope[j];
          return z > 0 ? z : leaked;
        };
        if (residual == nullptr) {
          lanes.each(lines.width, [&](int j) { out[start + j] = narrow<T>(output(j)); });
        } else {
          lanes.each(lines.width, [&](int j) { out[start + j] = narrow<T>(output(j) + widen(residual[start + j])); });
        }
      });
}

template <class T>
void sum_gradients_of(const Norm& norm, const T* gradient, double* sums, const NormGradients& into) {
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
  const float* inverse = norm.moments.as<float>() + lines.channels;
  float* scale = or_null<float>(into.scale);
  float* bias = or_null<float>(into.bias);
  float* slopes = or_null<float>(into.slopes);
  for_each(
      "norm: total gradients", lines.channels, KOKKOS_LAMBDA(int64_t c) {
        sums[c] = channel_total(lines, 0, c);
        sums[lines.channels + c] = channel_total(lines, 1, c) * inverse[c];
        if (bias != nullptr) bias[c] += static_cast<float>(sums[c]);
        if (scale != nullptr) scale[c] += static_cast<float>(sums[lines.channels + c]);
        if (slopes != nullptr) slopes[c] += static_cast<float>(channel_total(lines, 2, c));
      });
}

template <class T>
void input_gradient_as(const Norm& norm, const T* gradient, const double* sums, int64_t count, const T* addend,
                       T* out) {
  const Lines lines = lines_of(norm);
  const T* x = norm.x.as<T>();
  const float* inverse = norm.moments.as<float>() + lines.channels;
  spread_coefficients(norm, lines);
  for_each(
      "norm: gradient coefficients", lines.width, KOKKOS_LAMBDA(int64_t j) {
        const int c = static_cast<int>(j) % lines.channels;
        lines.mean_gradient[j] = static_cast<float>(sums[c] / count);
        lines.tilt[j] = static_cast<float>(sums[lines.channels + c] / count) * inverse[c];
      });
  for_each_row(
      "norm: backward", lines.count, KOKKOS_LAMBDA(const Lanes& lanes, int64_t line) {
        const int64_t start = line * lines.width;
        const auto dx = [&](int j) {
          const float distance = widen(x[start + j]) - lines.centre[j];
          const float dy = widen(gradient[start + j]);
          const float leaked = dy * lines.slope[j];
          const float dz = distance * lines.gain[j] + lines.offset[j] > 0 ? dy : leaked;
          return (dz - lines.mean_gradient[j] - distance * lines.tilt[j]) * lines.gain[j];
        };
        if (addend == nullptr) {
          lanes.each(lines.width, [&](int j) { out[start + j] = narrow<T>(dx(j)); });
        } else {
          lanes.each(lines.width, [&](int j) { out[start + j] = narrow<T>(dx(j) + widen(addend[start + j])); });
        }
      });
}

}  // namespace

int64_t norm_scratch_size(int64_t channels, Space space) {
  return (kCoefficients + kSums * most_blocks(space)) * larger(channels, kLineWidth);
}

void sum_moments(const Norm& norm, const Buffer& sums) {
  with_float_type(norm.x.type, [&]<class T>(T) { sum_moments_of<T>(norm, sums.as<double>()); });
}

void set_batch_moments(const Norm& norm, const Buffer& sums, int64_t count, double eps, const Statistics& total,
                       double share) {
  const int64_t channels = norm.x.columns;
  const double* sum = sums.as<double>();
  float* moments = norm.moments.as<float>();
  float* means = total.mean.as<float>();
  float* variances = total.variance.as<float>();
  for_each(
      "norm: batch moments", channels, KOKKOS_LAMBDA(int64_t c) {
        const double mean = sum[c] / count;
        const double spread = sum[channels + c] / count - mean * mean;
        const double variance = spread < 0 ? 0 : spread;  // a NaN stays one
        moments[c] = static_cast<float>(mean);
        moments[channels + c] = static_cast<float>(1 / sqrt(variance + eps));
        means[c] += static_cast<float>(share * mean);
        variances[c] += static_cast<float>(share * variance * count / (count - 1));
      });
}

void set_running_moments(const Norm& norm, const Statistics& running, double eps) {
  const int64_t channels = norm.x.columns;
  float* moments = norm.moments.as<float>();
  const float* means = running.mean.as<float>();
  const float* variances = running.variance.as<float>();
  for_each(
      "norm: running moments", channels, KOKKOS_LAMBDA(int64_t c) {
        moments[c] = means[c];
        moments[channels + c] = static_cast<float>(1 / sqrt(variances[c] + eps));
      });
}

void normalise(const Norm& norm, const Buffer& residual, const Buffer& out) {
  with_float_type(norm.x.type, [&]<class T>(T) { normalise_as<T>(norm, or_null<T>(residual), out.as<T>()); });
}

void sum_norm_gradients(const Norm& norm, const Buffer& gradient, const Buffer& sums, const NormGradients& into) {
  with_float_type(norm.x.type,
                  [&]<class T>(T) { sum_gradients_of<T>(norm, gradient.as<T>(), sums.as<double>(), into); });
}

void norm_input_gradient(const Norm& norm, const Buffer& gradient, const Buffer& sums, int64_t count,
                         const Buffer& addend, const Buffer& out) {
  with_float_type(norm.x.type, [&]<class T>(T) {
    input_gradient_as<T>(norm, gradient.as<T>(), sums.as<double>(), count, or_null<T>(addend), out.as<T>());
  });
}

}  // namespace throng::kernels
