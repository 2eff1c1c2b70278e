// A network's plain reference, for `throng selftest`: LibTorch's CPU operators in double precision and PyTorch's order,
// with gradients from autograd. It reads the graph of layers, and shares nothing with the executor or the kernels.
#pragma once

#include <cstdint>
#include <vector>

#include "tower/native/network.hpp"

namespace throng {

/// All that decides one micro-batch's pass through a network, forward and backward.
struct ReferenceInputs {
  Weights weights;
  std::vector<uint8_t> pixels;         ///< [images, size x size x 3], as in a Batch
  std::vector<float> output_gradient;  ///< [images, dimensions]
  int64_t images = 0;
  // Dropout, drop path and masking draw from these three.
  int64_t seed = 0;
  int64_t step = 1;
  int64_t first_image = 0;  ///< its place in the global batch
};

struct PassResults {
  std::vector<double> evaluated;   ///< [images, dimensions], in evaluation mode
  std::vector<double> embeddings;  ///< the same in training mode
  /// [entries], in PyTorch's order: a trained entry's gradient, or a statistic's value in these images. Empty for
  /// others.
  std::vector<std::vector<double>> totals;
};

PassResults reference_pass(const Network& network, const ReferenceInputs& inputs);

/// Shifts the bias before each ReLU, ReLU6 and PReLU a little, so that in training mode no activation lies near a kink.
/// A rounding that carried one across would change the gradients a thousand times more than all other fp32 roundings.
void move_off_kinks(const Network& network, ReferenceInputs& inputs);

}  // namespace throng
