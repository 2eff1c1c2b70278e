#include "device/device.hpp"

#include <ATen/Parallel.h>
#include <torch/version.h>

#include "core/host.hpp"
#include "device/cuda.hpp"

namespace throng {

Space space_of_build() { return kCudaBuild ? Space::kCuda : Space::kHost; }

Device open_device(int node_rank, int threads) {
  at::set_num_threads(threads);
  Device device{.space = space_of_build(), .threads = threads};
  if constexpr (kCudaBuild) {
    // With --gpus-per-node every rank sees all of the host's GPUs, and with --gpus-per-task only its own.
    device.index = node_rank % cuda::visible_gpus();
    device.stream = cuda::bind(device.index);
  }
  return device;
}

int64_t peak_bytes(const Device& device) {
  if constexpr (kCudaBuild) {
    if (device.space == Space::kCuda) return cuda::peak_bytes();
  }
  return peak_resident_bytes();
}

int64_t memory_limit_bytes(const Device& device) {
  if constexpr (kCudaBuild) {
    if (device.space == Space::kCuda) return cuda::limit_bytes();
  }
  return host_memory_limit_bytes();
}

bool takes_bf16(const Device& device) {
  if constexpr (kCudaBuild) {
    if (device.space == Space::kCuda) return cuda::has_bf16();
  }
  return true;
}

std::string describe(const Device& device) {
  const std::string library = "LibTorch " TORCH_VERSION " on ";
  if constexpr (kCudaBuild) {
    if (device.space == Space::kCuda) return library + cuda::name();
  }
  return library + processor_name();
}

GpuPlace gpu_place(const Device& device) {
  if constexpr (kCudaBuild) {
    if (device.space == Space::kCuda) return {cuda::bus_id(), cuda::visible_gpus(), cuda::reachable_peers()};
  }
  return {};
}

}  // namespace throng
