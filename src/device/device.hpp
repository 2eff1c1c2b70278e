// Choosing the device that a rank computes on, and asking it about its memory.
#pragma once

#include <cstdint>
#include <string>

#include "core/buffer.hpp"

namespace throng {

/// Where this process is to compute, whether or not the present host has such a device. The build decides, but
/// THRONG_DEVICE=simulated gives a build for CPUs the simulated GPU, which is Space::kCuda too.
Space chosen_space();

/// Sets LibTorch up for the `node_rank`-th rank on this host. Call it before anything is allocated. A CUDA build binds
/// a GPU, and throws an InputError if it finds none.
Device open_device(int node_rank, int threads);

/// The simulated GPU, whatever THRONG_DEVICE says. A test calls it inside a simulator::Scope.
Device open_simulated_device();

/// "cpu", "cuda" or "simulated".
std::string kind_of(const Device& device);

/// The most memory that the device has held for this rank: on a CPU the process's peak resident set, and on a GPU the
/// driver's count, which includes the context and the libraries. It does not wait for the device.
int64_t peak_bytes(const Device& device);

/// The most that the device can hold. A GPU is one rank's; a host's memory is shared by all the ranks on it.
int64_t memory_limit_bytes(const Device& device);

/// False for a GPU before Ampere, such as a V100, where LibTorch refuses bf16 products.
bool takes_bf16(const Device& device);

/// LibTorch's version and the device's name.
std::string describe(const Device& device);

/// Where a GPU sits in its host. Empty for a CPU.
struct GpuPlace {
  std::string bus_id;
  int visible = 0;          ///< the GPUs that this rank may use, its own included
  int reachable_peers = 0;  ///< the others among them that it can address directly
};

GpuPlace gpu_place(const Device& device);

}  // namespace throng
