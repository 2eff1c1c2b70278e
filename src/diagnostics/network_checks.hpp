// A small network of each family on the device at hand, against tower/native/reference.hpp.
#pragma once

#include <vector>

#include "core/buffer.hpp"
#include "diagnostics/finding.hpp"

namespace throng {

/// A finding for each family and precision. It covers the embeddings in both modes, and each layer's gradients and
/// batch statistics, with the fused and the stock operators. There is no communication.
std::vector<Finding> check_networks(const Device& device, bool with_bf16);

}  // namespace throng
