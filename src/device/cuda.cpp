#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/launches.hpp"
#include "core/units.hpp"
#include "device/cuda_check.hpp"
#include "device/gpu.hpp"

namespace throng::gpu {
namespace {

/// Of the memory in use just after binding, up to this much counts as this process's context, and the rest as others'.
constexpr int64_t kLargestContextBytes = kGiB;

std::optional<c10::cuda::CUDAStream> stream;
cudaStream_t uploading = nullptr;
int64_t bytes_of_others = 0;

std::shared_ptr<void> event_on(cudaStream_t marked) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "cudaEventCreate");
  check(cudaEventRecord(event, marked), "cudaEventRecord");
  return {event, cudaEventDestroy};
}

struct Memory {
  int64_t used_bytes;
  int64_t total_bytes;
};

Memory memory() {
  adopt_this_thread();
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return {static_cast<int64_t>(total - free), static_cast<int64_t>(total)};
}

}  // namespace

int visible_gpus() {
  int count = 0;
  const cudaError_t code = cudaGetDeviceCount(&count);
  if (code == cudaSuccess && count > 0) return count;
  int driver_version = 0;  // stays 0 without a driver
  cudaDriverGetVersion(&driver_version);
  if (code == cudaErrorStubLibrary || driver_version == 0) {
    throw InputError(
        "this command computes on a GPU, and the node {} has no NVIDIA driver: libcuda.so.1 is missing, or is the CUDA "
        "toolkit's stub. Run it on a GPU node, with no stubs folder in LD_LIBRARY_PATH. pack, plan, inspect, synth, "
        "export, keys and home need no driver.",
        host_name());
  }
  throw InputError(
      "this Throng was built for CUDA, and finds no GPU ({}). Ask the scheduler for GPUs, as with --gpus-per-node, and "
      "check nvidia-smi and CUDA_VISIBLE_DEVICES. To compute on a CPU, build without -DTHRONG_CUDA=ON.",
      cudaGetErrorString(code == cudaSuccess ? cudaErrorNoDevice : code));
}

void* bind(int index) {
  // First, so that no call below makes a context on GPU 0.
  check(cudaSetDevice(index), "cudaSetDevice");
  at::globalContext().lazyInitDevice(at::kCUDA);
  stream = c10::cuda::getStreamFromPool(/*isHighPriority=*/false, static_cast<c10::DeviceIndex>(index));
  check(cudaStreamCreateWithFlags(&uploading, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  bytes_of_others = std::max<int64_t>(0, memory().used_bytes - kLargestContextBytes);
  return stream->stream();
}

int adopt_this_thread() {
  require(stream.has_value(), "a GPU must be bound before it is used");
  thread_local bool adopted = false;
  if (!std::exchange(adopted, true)) {
    check(cudaSetDevice(stream->device_index()), "cudaSetDevice");
    c10::cuda::setCurrentCUDAStream(*stream);
  }
  return stream->device_index();
}

std::string name() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, stream->device_index()), "cudaGetDeviceProperties");
  return fmt::format("{} (sm_{}{})", properties.name, properties.major, properties.minor);
}

bool has_bf16() {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, stream->device_index()),
        "cudaDeviceGetAttribute");
  return major >= 8;
}

std::string bus_id() {
  std::array<char, 32> id{};
  check(cudaDeviceGetPCIBusId(id.data(), static_cast<int>(id.size()), stream->device_index()), "cudaDeviceGetPCIBusId");
  return id.data();
}

int reachable_peers() {
  int peers = 0;
  for (int other = 0; other < visible_gpus(); ++other) {
    if (other == stream->device_index()) continue;
    int reachable = 0;
    check(cudaDeviceCanAccessPeer(&reachable, stream->device_index(), other), "cudaDeviceCanAccessPeer");
    peers += reachable;
  }
  return peers;
}

int64_t peak_bytes() {
  // The driver keeps no peak. But LibTorch caches freed memory, so the present count includes earlier peaks.
  static int64_t peak = 0;
  peak = std::max(peak, memory().used_bytes - bytes_of_others);
  return peak;
}

int64_t limit_bytes() { return memory().total_bytes - bytes_of_others; }

std::shared_ptr<void> allocate_staging(int64_t bytes) {
  adopt_this_thread();
  const auto tensor =
      std::make_shared<at::Tensor>(at::empty({bytes}, at::TensorOptions(at::kByte).pinned_memory(true)));
  return {tensor, tensor->data_ptr()};
}

bool is_staging(const Buffer& on_host) {
  adopt_this_thread();
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, on_host.data), "cudaPointerGetAttributes");
  return attributes.type == cudaMemoryTypeHost;
}

std::shared_ptr<void> record_event() {
  adopt_this_thread();
  return event_on(stream->stream());
}

bool has_reached(void* event) {
  adopt_this_thread();
  const cudaError_t code = cudaEventQuery(static_cast<cudaEvent_t>(event));
  if (code != cudaErrorNotReady) check(code, "cudaEventQuery");
  cudaGetLastError();  // or LibTorch may take "not ready" for the failure of its next launch
  return code == cudaSuccess;
}

void wait_for(void* event) {
  adopt_this_thread();
  check(cudaEventSynchronize(static_cast<cudaEvent_t>(event)), "cudaEventSynchronize");
}

double seconds_between(void* earlier, void* later) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(earlier), static_cast<cudaEvent_t>(later)),
        "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

std::shared_ptr<void> upload_beside(const Buffer& from, const Buffer& to) {
  check(cudaStreamWaitEvent(uploading, static_cast<cudaEvent_t>(record_event().get()), 0), "cudaStreamWaitEvent");
  check(cudaMemcpyAsync(to.data, from.data, from.bytes(), cudaMemcpyHostToDevice, uploading), "cudaMemcpyAsync");
  count_launches();
  return event_on(uploading);
}

}  // namespace throng::gpu
