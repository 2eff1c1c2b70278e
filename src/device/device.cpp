#include "device/device.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <torch/version.h>

#include <cstdlib>

#include "core/error.hpp"
#include "core/host.hpp"
#include "device/gpu.hpp"
#include "simulator/simulator.hpp"

namespace throng {
namespace {

void* bind_gpu(int index) {
  at::Context& context = at::globalContext();
  context.setBenchmarkCuDNN(true);
  // fp32 means fp32, and sums of 16-bit products stay fp32: retrieval's error bound depends on both.
  context.setAllowTF32CuBLAS(false);
  context.setAllowTF32CuDNN(false);
  context.setAllowFP16ReductionCuBLAS(false);
  context.setAllowBF16ReductionCuBLAS(false);
  return gpu::bind(index);
}

}  // namespace

Space chosen_space() {
  const char* variable = std::getenv("THRONG_DEVICE");
  const std::string_view choice = variable != nullptr ? variable : "";
  if (choice.empty() || choice == (kCudaBuild ? "cuda" : "cpu")) return kCudaBuild ? Space::kCuda : Space::kHost;
  if (!kCudaBuild && simulator::is_chosen()) return Space::kCuda;
  throw InputError("THRONG_DEVICE is \"{}\", which this build for {} does not have. Unset it, or set it to {}.", choice,
                   kCudaBuild ? "CUDA" : "CPUs", kCudaBuild ? "cuda" : "cpu or simulated");
}

Device open_device(int node_rank, int threads) {
  at::set_num_threads(threads);
  Device device{.space = chosen_space(), .threads = threads};
  if (device.space == Space::kCuda) {
    // With --gpus-per-node every rank sees all of the host's GPUs, and with --gpus-per-task only its own.
    device.index = node_rank % gpu::visible_gpus();
    device.stream = bind_gpu(device.index);
  }
  return device;
}

Device open_simulated_device() {
  require(!kCudaBuild, "a build that simulates a GPU must be one without CUDA");
  return {.space = Space::kCuda, .stream = bind_gpu(0)};
}

std::string kind_of(const Device& device) {
  if (device.space == Space::kHost) return "cpu";
  return kCudaBuild ? "cuda" : "simulated";
}

int64_t peak_bytes(const Device& device) {
  if (device.space == Space::kCuda) return gpu::peak_bytes();
  return peak_resident_bytes();
}

int64_t memory_limit_bytes(const Device& device) {
  if (device.space == Space::kCuda) return gpu::limit_bytes();
  return host_memory_limit_bytes();
}

bool takes_bf16(const Device& device) {
  if (device.space == Space::kCuda) return gpu::has_bf16();
  return true;
}

std::string describe(const Device& device) {
  const std::string library = "LibTorch " TORCH_VERSION " on ";
  if (device.space == Space::kCuda) return library + gpu::name();
  return library + processor_name();
}

GpuPlace gpu_place(const Device& device) {
  if (device.space == Space::kCuda) return {gpu::bus_id(), gpu::visible_gpus(), gpu::reachable_peers()};
  return {};
}

}  // namespace throng
