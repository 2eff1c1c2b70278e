// Names what a rank is doing, for errors and the watchdog, and times it on the device.
#pragma once

#include "core/activity.hpp"
#include "device/device_timer.hpp"

namespace throng {

class PhaseClock {
 public:
  explicit PhaseClock(const Device& device) : timer_(device) {}

  void enter(const char* literal) {
    enter_phase(literal);
    timer_.enter(literal);
  }

  /// Ends the present phase, and returns the seconds by phase since the last call.
  std::map<std::string, double> lap() {
    timer_.enter(nullptr);
    return timer_.collect();
  }

 private:
  DeviceTimer timer_;
};

}  // namespace throng
