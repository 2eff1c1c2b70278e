// The one stream on which a rank communicates, and its ties to the stream on which the rank computes.
#pragma once

#ifdef THRONG_CUDA
#include <cuda_runtime_api.h>
#include <nccl.h>
#else
#include "comm/simulated/api.hpp"
#endif

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "comm/collectives.hpp"

namespace throng {

void check_nccl(ncclResult_t code, const char* call);

/// NCCL kernels of two communicators that run side by side can deadlock, since each waits for peers while it holds part
/// of the GPU. On one stream they cannot.
class NcclStream {
 public:
  /// The rank's stream, which lives as long as somebody holds it.
  static std::shared_ptr<NcclStream> of(const Device& device);

  explicit NcclStream(const Device& device);
  NcclStream(const NcclStream&) = delete;
  NcclStream& operator=(const NcclStream&) = delete;
  ~NcclStream();

  /// The waits below ask these communicators for errors.
  void watch(ncclComm_t communicator) { watched_.push_back(communicator); }
  void forget(ncclComm_t communicator) { std::erase(watched_, communicator); }

  /// Has `operation` launch itself on the stream that it is given, after the computing that is queued now. This and
  /// wait() stay outside graphs, so `operation` may be called again in every later step.
  Ticket start(std::function<void(cudaStream_t)> operation);
  /// Holds later computing back until the operation is done. The host goes on.
  void wait(Ticket ticket);

  /// These two block the host, and throw if any operation fails meanwhile.
  void finish_computing() { finish(computing_); }
  void finish_communicating() { finish(communicating_); }

 private:
  void finish(cudaStream_t stream);
  void check_communicators() const;

  cudaStream_t computing_;
  cudaStream_t communicating_ = nullptr;
  cudaEvent_t mark_;
  std::vector<ncclComm_t> watched_;
  int64_t last_id_ = 0;
  std::map<int64_t, cudaEvent_t> under_way_;
  std::vector<cudaEvent_t> spare_;
};

}  // namespace throng
