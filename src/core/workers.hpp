// Threads that work through numbered tasks in the background.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace throng {

/// One thread calls start() and wait() in turn. An error that escapes a task ends the job.
class Workers {
 public:
  using Task = std::function<void(int64_t index, int worker)>;

  /// `phase` is a literal, for errors.
  Workers(int threads, const char* phase);
  ~Workers() { wait(); }

  int size() const { return static_cast<int>(threads_.size()); }
  /// Runs `task` for each index below `count`, taking them in rising order.
  void start(int64_t count, Task task);
  void wait();
  void run(int64_t count, Task task);

 private:
  void serve(const std::stop_token& stop, int worker, const char* phase);

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  Task task_;
  int64_t count_ = 0;
  std::atomic<int64_t> next_ = 0;
  int64_t starts_ = 0;
  int busy_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace throng
