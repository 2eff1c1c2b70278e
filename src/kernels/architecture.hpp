// Whether the kernels were compiled for the GPU that is to run them. Kokkos's build chooses their architecture.
#pragma once

#include <optional>
#include <string>

#include "core/buffer.hpp"

namespace throng::kernels {

/// Both are compute capabilities times ten, as 90 for an H100. Throws an InputError if the GPU cannot run the kernels,
/// and returns a warning if it can although they are another's.
std::optional<std::string> judge_architecture(int of_kernels, int of_gpu);

/// Does that for a real GPU, and logs the warning. Call it before Kokkos starts, which aborts without naming the cure.
void check_architecture(const Device& device);

}  // namespace throng::kernels
