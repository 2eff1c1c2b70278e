// Kokkos's lifetime. Kernels take Buffers in the device's memory, and are queued in order on the device's stream.
#pragma once

#include <string>

#include "core/buffer.hpp"

namespace throng::kernels {

class Runtime {
 public:
  explicit Runtime(const Device& device);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();
};

/// Occupies the stream with one thread that takes so many steps, each a few dependent instructions. It overwrites
/// `sink`, [1] int32.
void keep_busy(int steps, const Buffer& sink);

/// Kokkos's version and execution space, as in "Kokkos 4.6.1 (Cuda)".
std::string describe();

}  // namespace throng::kernels
