#include "comm/nccl_stream.hpp"

#include <thread>

#include "core/error.hpp"
#include "core/launches.hpp"

namespace throng {
namespace {

void check_cuda(cudaError_t code, const char* call) {
  if (code != cudaSuccess) throw Error("{} failed while communicating: {}.", call, cudaGetErrorString(code));
}

cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return event;
}

}  // namespace

void check_nccl(ncclResult_t code, const char* call) {
  if (code == ncclSuccess) return;
  throw Error("{} failed: {}. {} Look for another rank's error above, or run again with NCCL_DEBUG=WARN.", call,
              ncclGetErrorString(code), ncclGetLastError(nullptr));
}

std::shared_ptr<NcclStream> NcclStream::of(const Device& device) {
  static std::weak_ptr<NcclStream> current;
  std::shared_ptr<NcclStream> stream = current.lock();
  if (stream == nullptr) current = stream = std::make_shared<NcclStream>(device);
  return stream;
}

NcclStream::NcclStream(const Device& device)
    : computing_(static_cast<cudaStream_t>(device.stream)), mark_(new_event()) {
  // At the highest priority, an all-reduce overlaps the backward pass instead of queueing behind its thread blocks.
  int lowest = 0;
  int highest = 0;
  check_cuda(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  check_cuda(cudaStreamCreateWithPriority(&communicating_, cudaStreamNonBlocking, highest),
             "cudaStreamCreateWithPriority");
}

NcclStream::~NcclStream() {
  for (const auto& [id, event] : under_way_) cudaEventDestroy(event);
  for (cudaEvent_t event : spare_) cudaEventDestroy(event);
  cudaEventDestroy(mark_);
  cudaStreamDestroy(communicating_);
}

Ticket NcclStream::start(std::function<void(cudaStream_t)> operation) {
  if (spare_.empty()) spare_.push_back(new_event());
  cudaEvent_t done = under_way_[++last_id_] = spare_.back();
  spare_.pop_back();
  outside_graphs([this, done, operation = std::move(operation)] {
    // cudaStreamWaitEvent takes the event's state at the time of the call, so one event can be reused at once.
    check_cuda(cudaEventRecord(mark_, computing_), "cudaEventRecord");
    check_cuda(cudaStreamWaitEvent(communicating_, mark_, 0), "cudaStreamWaitEvent");
    operation(communicating_);
    check_cuda(cudaEventRecord(done, communicating_), "cudaEventRecord");
    count_launches();
  });
  return {last_id_};
}

void NcclStream::wait(Ticket ticket) {
  const auto operation = under_way_.extract(ticket.id);
  if (operation.empty()) return;
  cudaEvent_t done = spare_.emplace_back(operation.mapped());
  outside_graphs([this, done] { check_cuda(cudaStreamWaitEvent(computing_, done, 0), "cudaStreamWaitEvent"); });
}

void NcclStream::finish(cudaStream_t stream) {
  // Poll, because cudaStreamSynchronize would never return once another rank has died.
  check_cuda(cudaEventRecord(mark_, stream), "cudaEventRecord");
  cudaError_t state = cudaErrorNotReady;
  while (state == cudaErrorNotReady) {
    state = cudaEventQuery(mark_);
    check_communicators();
    if (state == cudaErrorNotReady) std::this_thread::yield();
  }
  check_cuda(state, "cudaEventQuery");
  cudaGetLastError();  // clears cudaErrorNotReady, which LibTorch might take for the failure of its next launch
}

void NcclStream::check_communicators() const {
  for (ncclComm_t communicator : watched_) {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(communicator, &state), "ncclCommGetAsyncError");
    check_nccl(state, "an NCCL operation");
  }
}

}  // namespace throng
