// Choosing the device that a rank computes on, and asking it about its memory.
#pragma once

#include <cstdint>
#include <string>

#include "core/buffer.hpp"

namespace throng {

/// Sets LibTorch up for the `node_rank`-th of the `node_ranks` ranks on this host. Call it before anything is
/// allocated.
Device open_device(int node_rank, int node_ranks, int threads);

/// The most memory that the device has held for this rank: on a CPU, the process's peak resident set.
int64_t peak_bytes(const Device& device);

/// LibTorch's version and the device's name.
std::string describe(const Device& device);

}  // namespace throng
