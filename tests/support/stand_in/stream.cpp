#include "support/stand_in/stream.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "support/stand_in/stand_in.hpp"

using throng::Error;
using throng::test::Operation;

namespace {

std::string latest_fault;
/// The computing stream waits for an operation that will never finish.
bool computing_is_stuck = false;

cudaError_t fail_with(std::string fault) {
  latest_fault = std::move(fault);
  return cudaErrorUnknown;
}

}  // namespace

namespace throng::test {

Bytes& Operation::input(const void* data, size_t bytes) {
  const std::span memory(static_cast<std::byte*>(const_cast<void*>(data)), bytes);
  return regions.emplace_back(Region{memory, false, {memory.begin(), memory.end()}, {}}).copy;
}

Bytes& Operation::output(void* data, size_t bytes) {
  return regions.emplace_back(Region{{static_cast<std::byte*>(data), bytes}, true, Bytes(bytes), {}}).copy;
}

void set_last_fault(std::string fault) { latest_fault = std::move(fault); }

const char* last_fault() { return latest_fault.c_str(); }

int64_t unfinished_operations() { return CUstream_st::only->launched() - CUstream_st::only->finished(); }

void break_network() { CUstream_st::only->fail("the network is broken"); }

}  // namespace throng::test

CUstream_st::CUstream_st() : thread_([this] { serve(); }) { only = this; }

CUstream_st::~CUstream_st() {
  fail("the stream is gone");
  thread_.join();
  only = nullptr;
  computing_is_stuck = false;
}

void CUstream_st::launch(std::shared_ptr<Operation> operation) {
  if (!std::exchange(follows_computing_, false)) throw Error("an operation may start before its input is computed");
  for (Operation::Region& region : operation->regions) {
    if (region.is_output) std::ranges::fill(region.memory, std::byte{0xFF});
  }
  for (Operation::Region& region : operation->regions) region.left.assign(region.memory.begin(), region.memory.end());
  const std::scoped_lock lock(mutex_);
  undelivered_.push_back(std::move(operation));
  changed_.notify_all();
}

bool CUstream_st::run_to(int64_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= count || !fault_.empty(); });
  return finished_ >= count;
}

void CUstream_st::deliver(int64_t count) {
  const std::scoped_lock lock(mutex_);
  while (delivered_ < count) {
    const std::shared_ptr<Operation> operation = std::move(undelivered_.front());
    undelivered_.pop_front();
    ++delivered_;
    for (const Operation::Region& region : operation->regions) {
      if (std::ranges::equal(region.memory, region.left)) continue;
      throw Error("an {} of operation {} was written to before the wait", region.is_output ? "output" : "input",
                  delivered_);
    }
    for (const Operation::Region& region : operation->regions) {
      if (region.is_output) std::ranges::copy(region.copy, region.memory.begin());
    }
  }
}

bool CUstream_st::has_undelivered(const void* owner) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(undelivered_, [&](const auto& operation) { return operation->owner == owner; });
}

int64_t CUstream_st::launched() {
  const std::scoped_lock lock(mutex_);
  return delivered_ + std::ssize(undelivered_);
}

int64_t CUstream_st::finished() {
  const std::scoped_lock lock(mutex_);
  return finished_;
}

std::string CUstream_st::fault() {
  const std::scoped_lock lock(mutex_);
  return fault_;
}

void CUstream_st::fail(const std::string& fault) {
  const std::scoped_lock lock(mutex_);
  if (fault_.empty()) fault_ = fault;
  changed_.notify_all();
}

void CUstream_st::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !fault_.empty() || finished_ < delivered_ + std::ssize(undelivered_); });
    if (!fault_.empty()) return;
    const std::shared_ptr<Operation> operation = undelivered_[finished_ - delivered_];
    lock.unlock();
    try {
      operation->run();
    } catch (const Error& error) {
      return fail(error.what());
    }
    lock.lock();
    ++finished_;
    changed_.notify_all();
  }
}

/// A place in a stream. The null stream is the computing one.
struct CUevent_st {
  cudaStream_t stream = nullptr;
  int64_t operations = 0;
  bool recorded = false;
};

const char* cudaGetErrorString(cudaError_t /*error*/) { return latest_fault.c_str(); }

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int /*priority*/) {
  if (CUstream_st::only != nullptr) return fail_with("communicators on two streams can deadlock");
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (!event->recorded || event->stream == stream) return cudaSuccess;
  if (stream != nullptr) {
    stream->follow_computing();
  } else if (!event->stream->run_to(event->operations)) {
    computing_is_stuck = true;
  } else {
    try {
      event->stream->deliver(event->operations);
    } catch (const Error& error) {
      return fail_with(error.what());
    }
  }
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream == nullptr ? 0 : stream->launched(), true};
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const bool reached = event->stream == nullptr ? !computing_is_stuck : event->stream->finished() >= event->operations;
  return reached ? cudaSuccess : cudaErrorNotReady;
}
