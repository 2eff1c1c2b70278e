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
      : thread_(
            [pause = std::chrono::duration<double>(interval_s), chore = std::move(chore)](const std::stop_token& stop) {
              std::mutex mutex;
              std::unique_lock lock(mutex);
              std::condition_variable_any sleeper;  // only the request to stop wakes it early
              while (!sleeper.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) chore();
            }) {}

 private:
  std::jthread thread_;
};

}  // namespace throng
