#include "support/device_vector.hpp"

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#ifdef THRONG_CUDA
#include <cuda_runtime_api.h>
#else
#include "simulator/simulator.hpp"
#endif

namespace throng::test {

#ifdef THRONG_CUDA

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

}  // namespace

Space kernel_space() { return Space::kCuda; }

// Not managed memory, which would hide a read by the host.
std::shared_ptr<void> allocate_on_device(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, [](void* pointer) {
            cudaDeviceSynchronize();
            cudaFree(pointer);
          }};
}

void copy_bytes(void* to, const void* from, int64_t bytes) {
  check(cudaDeviceSynchronize());
  if (bytes > 0) check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  check(cudaDeviceSynchronize());  // cudaMemcpy may return before pageable memory has reached the GPU
}

#else

Space kernel_space() { return simulator::is_open() ? Space::kCuda : Space::kHost; }

// Aligned as cudaMalloc's is, since kernels may choose wide loads by the address.
std::shared_ptr<void> allocate_on_device(int64_t bytes) {
  if (simulator::is_open()) return {simulator::allocate(bytes), simulator::release};
  constexpr int64_t kAlignment = 256;
  return {std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment), std::free};
}

void copy_bytes(void* to, const void* from, int64_t bytes) {
  if (simulator::is_open()) return simulator::copy_now(to, from, bytes);
  if (bytes > 0) std::memcpy(to, from, bytes);
}

#endif

}  // namespace throng::test
