// A chore that a thread of its own repeats.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace throng {

/// Calls `chore` after every pause of `interval_s`, until it is destroyed. Declare it after what the chore uses.
class Ticker {
 public:
  Ticker(double interval_s, std::function<void()> chore)
      : thread_([this, pause = std::chrono::duration<double>(interval_s), chore = std::move(chore)] {
          while (!ends_within(pause)) chore();
        }) {}
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker() {
    {
      const std::scoped_lock lock(mutex_);
      ending_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

 private:
  bool ends_within(std::chrono::duration<double> pause) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, pause, [this] { return ending_; });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace throng
