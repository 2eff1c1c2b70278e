#include "kernels/network/softmax.hpp"

#include "kernels/exponential.hpp"

namespace throng::kernels {

void softmax_rows(const Buffer& scores, float scale) {
  auto* all = scores.as<float>();
  const int width = static_cast<int>(scores.columns);
  for_each_row(
      "attention: softmax", scores.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t index) {
        float* row = all + index * width;
        const float factor = scale;
        const float largest = lanes.max(width, [&](int j) { return row[j] *= factor; });
        const float total = lanes.sum(width, [&](int j) {
          const float exponent = row[j] - largest;
          row[j] = exp_of_negative(exponent) + 0 * exponent;  // the second term passes a NaN on
          return row[j];
        });
        const float inverse = 1 / total;
        lanes.each(width, [&](int j) { row[j] *= inverse; });
      });
}

void softmax_rows_backward(const Buffer& probabilities, float scale, const Buffer& gradient) {
  const auto* all_probabilities = probabilities.as<float>();
  auto* all_gradients = gradient.as<float>();
  const int width = static_cast<int>(gradient.columns);
  for_each_row(
      "attention: softmax backward", gradient.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t index) {
        const float* p = all_probabilities + index * width;
        float* dp = all_gradients + index * width;
        const float factor = scale;
        const float mean = lanes.sum(width, [&](int j) { return p[j] * dp[j]; });
        lanes.each(width, [&](int j) { dp[j] = factor * p[j] * (dp[j] - mean); });
      });
}

}  // namespace throng::kernels
