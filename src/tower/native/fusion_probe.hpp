// The fused BatchNorm, PReLU and residual kernels against LibTorch's own operators, on the device at hand.
#pragma once

#include "core/buffer.hpp"

namespace throng {

/// The largest relative difference between the two in a small network's output, gradients and batch statistics, with
/// activations of `type`. Not finite if any result is not.
double fused_kernel_error(const Device& device, DType type);

}  // namespace throng
