// The tower's optimisers on the device at hand, against their definitions in double precision.
#pragma once

#include <vector>

#include "core/buffer.hpp"
#include "diagnostics/finding.hpp"

namespace throng {

/// A finding for each optimiser. There is no communication.
std::vector<Finding> check_optimisers(const Device& device);

}  // namespace throng
