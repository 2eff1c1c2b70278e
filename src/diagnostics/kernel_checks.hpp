// The kernels against their plain references, on the device that will run them.
#pragma once

#include <vector>

#include "comm/communicator.hpp"
#include "diagnostics/finding.hpp"

namespace throng {

/// Collective. Each rank tries its own device alone, and then all share one head, the contrastive losses and one
/// search.
std::vector<Finding> check_kernels(const Communicator& ranks, const Device& device, bool all_take_bf16);

}  // namespace throng
