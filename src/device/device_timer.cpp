#include "device/device_timer.hpp"

#include <utility>

#include "core/activity.hpp"
#include "core/launches.hpp"
#include "device/gpu.hpp"

namespace throng {

DeviceMark::DeviceMark(const Device& device) : made_at_(std::chrono::steady_clock::now()) {
  if (device.space == Space::kCuda) event_ = gpu::record_event();
}

bool DeviceMark::reached() const {
  if (event_ != nullptr) return gpu::has_reached(event_.get());
  return true;
}

void DeviceMark::wait() const {
  if (event_ != nullptr) gpu::wait_for(event_.get());
}

double DeviceMark::seconds_since(const DeviceMark& earlier) const {
  if (event_ != nullptr) return gpu::seconds_between(earlier.event_.get(), event_.get());
  return std::chrono::duration<double>(made_at_ - earlier.made_at_).count();
}

void PhaseClock::enter(const char* phase) {
  outside_graphs([this, phase] {
    enter_phase(phase);
    add_finished_phases();
    starts_.push_back({phase, DeviceMark(device_)});
  });
}

std::map<std::string, double> PhaseClock::lap() {
  starts_.push_back({nullptr, DeviceMark(device_)});
  add_finished_phases();
  return std::exchange(seconds_, {});
}

void PhaseClock::add_finished_phases() {
  for (; starts_.size() > 1 && starts_[1].mark.reached(); starts_.pop_front()) {
    if (starts_[0].phase != nullptr) seconds_[starts_[0].phase] += starts_[1].mark.seconds_since(starts_[0].mark);
  }
}

}  // namespace throng
