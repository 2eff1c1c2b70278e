// The simulated GPU's pinned host memory, and the checks that the host leaves it alone while a copy is queued.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "simulator/stream.hpp"

namespace throng::simulator {

std::shared_ptr<void> allocate_staging(int64_t bytes);
bool is_staging(const void* address);

/// `copy` reads `source`, which is staging memory. It throws if the host has written there since the launch.
Launch upload(std::span<std::byte> source, Work copy);

/// `copy` writes `destination`, which is staging memory. From the launch until then, touching it is a fault. Where it
/// shares a page with other bytes it cannot be protected, and reads as NaNs or -1.
Launch download(std::span<std::byte> destination, Work copy);

}  // namespace throng::simulator
