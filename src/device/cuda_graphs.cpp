// Capture through CUDA's own calls. at::cuda::CUDAGraph would also launch kernels for a random generator that Throng
// does not use, and cannot recover from a capture that has failed.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include "device/cuda_check.hpp"
#include "device/gpu.hpp"

namespace throng::gpu {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

class CudaCapturer final : public Capturer {
 public:
  CudaCapturer()
      : device_(static_cast<c10::DeviceIndex>(adopt_this_thread())), stream_(c10::cuda::getCurrentCUDAStream()) {
    static c10::CaptureId_t pools = 0;
    pool_ = {0, ++pools};
    allocator::emptyCache();  // the pool cannot use what plain steps have left in LibTorch's cache
  }
  CudaCapturer(const CudaCapturer&) = delete;
  CudaCapturer& operator=(const CudaCapturer&) = delete;

  /// LibTorch frees a released pool when it next runs short, or empties its cache.
  ~CudaCapturer() override {
    for (; holds_ > 0; --holds_) allocator::releasePool(device_, pool_);
  }

  void begin() override {
    // In this mode, other threads may go on calling CUDA.
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
    allocator::beginAllocateToPool(device_, pool_,
                                   [captured = stream_](cudaStream_t used) { return used == captured; });
    ++holds_;
  }

  Graph end() override {
    cudaGraph_t graph = nullptr;
    const cudaError_t ending = cudaStreamEndCapture(stream_, &graph);
    allocator::endAllocateToPool(device_, pool_);
    check(ending, "cudaStreamEndCapture");
    const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
    size_t nodes = 0;
    check(cudaGraphGetNodes(graph, nullptr, &nodes), "cudaGraphGetNodes");
    if (nodes == 0) return {};
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiateWithFlags(&executable, graph, 0), "cudaGraphInstantiateWithFlags");
    return {static_cast<int64_t>(nodes),
            [held = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy), stream = stream_] {
              check(cudaGraphLaunch(held.get(), stream), "cudaGraphLaunch");
            }};
  }

 private:
  c10::DeviceIndex device_;
  cudaStream_t stream_;
  c10::MempoolId_t pool_;
  int64_t holds_ = 0;  ///< each begin() takes one on the pool
};

}  // namespace

std::unique_ptr<Capturer> make_capturer() { return std::make_unique<CudaCapturer>(); }

}  // namespace throng::gpu
