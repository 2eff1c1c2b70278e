// What the stand-in's two halves share: a stream, and the operations on it.
#pragma once

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

namespace throng::test {

using Bytes = std::vector<std::byte>;

/// Works on copies of the caller's memory, and touches that memory only at the launch and at the wait.
struct Operation {
  struct Region {
    std::span<std::byte> memory;
    bool is_output;
    Bytes copy;  ///< the input as it was launched, or the output once it has run
    Bytes left;  ///< what the launch left in `memory`
  };

  std::deque<Region> regions;
  std::function<void()> run;  ///< on the stream's thread; throws if the ranks disagree or wait for each other
  const void* owner = nullptr;

  Bytes& input(const void* data, size_t bytes);
  Bytes& output(void* data, size_t bytes);
};

/// Remembers why a call of the main thread fails, for the error strings.
void set_last_fault(std::string fault);
const char* last_fault();

}  // namespace throng::test

struct CUstream_st {
 public:
  CUstream_st();
  ~CUstream_st();

  /// The computing queued so far comes before the next operation.
  void follow_computing() { follows_computing_ = true; }
  /// Throws if the operation might start before its input is computed.
  void launch(std::shared_ptr<throng::test::Operation> operation);
  /// Blocks until the first `count` operations have run. False if they never will.
  bool run_to(int64_t count);
  /// Shows the results of the first `count` operations. Throws if their buffers were written to.
  void deliver(int64_t count);
  bool has_undelivered(const void* owner);

  int64_t launched();
  int64_t finished();
  /// Why operations no longer finish; empty while they do.
  std::string fault();
  void fail(const std::string& fault);

  /// The one stream that exists, or null.
  static inline CUstream_st* only = nullptr;

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<throng::test::Operation>> undelivered_;
  int64_t delivered_ = 0;
  int64_t finished_ = 0;
  std::string fault_;
  bool follows_computing_ = false;
  std::thread thread_;
};
