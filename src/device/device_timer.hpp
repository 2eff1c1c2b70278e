// Points in a device's queue of work, and the time between them. A GPU runs behind the host, so a Stopwatch there
// measures only how long the work took to queue.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "core/buffer.hpp"

namespace throng {

/// Marks the end of the work queued so far, as a CUDA event does. A CPU reaches a mark at once.
class DeviceMark {
 public:
  /// A mark that has already been reached.
  DeviceMark() = default;
  explicit DeviceMark(const Device& device);
  /// From an event of gpu.hpp.
  explicit DeviceMark(std::shared_ptr<void> event) : event_(std::move(event)) {}

  bool reached() const;
  /// Blocks until the mark is reached, as is needed before staging memory is reused. Any thread may call it.
  void wait() const;
  /// Both marks must have been reached, on the same device.
  double seconds_since(const DeviceMark& earlier) const;

 private:
  std::chrono::steady_clock::time_point made_at_;
  std::shared_ptr<void> event_;
};

/// Adds up how long the device spends in each phase, without ever making the host wait. Errors and the watchdog name
/// the phase too.
class PhaseClock {
 public:
  explicit PhaseClock(const Device& device) : device_(device) {}

  /// Work queued from now on, and idling until it comes, counts towards `phase`: a string literal.
  void enter(const char* phase);
  /// Ends the present phase, and returns the seconds by phase since the last call. A phase that the device has not
  /// finished is left for the next call.
  std::map<std::string, double> lap();

 private:
  struct Start {
    const char* phase;  ///< null between a lap and the next phase
    DeviceMark mark;
  };

  void add_finished_phases();

  Device device_;
  std::deque<Start> starts_;
  std::map<std::string, double> seconds_;
};

}  // namespace throng
