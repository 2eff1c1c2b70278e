// Tells all ranks to save their place and stop, once one of them has had a stop signal, or cannot go on.
#pragma once

#include <atomic>
#include <fstream>
#include <utility>

#include "comm/signals.hpp"
#include "core/files.hpp"
#include "core/ticker.hpp"

namespace throng::pack {

/// Ranks read their sources for hours without communicating, so the flag is a file for which a thread polls. Any thread
/// may call these methods.
class StopFlag {
 public:
  explicit StopFlag(Path file) : file_(std::move(file)), watch_(kPollInterval_s, [this] { poll(); }) {}

  void raise() {
    if (!raised_.exchange(true)) std::ofstream(file_).close();
  }

  /// Cheap to call often.
  bool is_raised() {
    if (take_stop_signal() != nullptr) raise();
    return raised_;
  }

 private:
  static constexpr double kPollInterval_s = 0.5;

  void poll() {
    if (std::error_code ignored; !is_raised() && std::filesystem::exists(file_, ignored)) raised_ = true;
  }

  Path file_;
  std::atomic<bool> raised_ = false;
  Ticker watch_;
};

}  // namespace throng::pack
