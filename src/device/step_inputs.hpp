// Values that change from step to step, at one address in the device's memory. Kernels get that address in place of the
// values, so their launches look the same in every step and can be replayed.
#pragma once

#include <array>
#include <type_traits>

#include "core/step_values.hpp"
#include "device/array.hpp"
#include "device/device_timer.hpp"

namespace throng {

template <class Values>
  requires std::is_trivially_copyable_v<Values>
class DeviceValues {
 public:
  explicit DeviceValues(const Device& device, const Values& values = {})
      : device_(device),
        staged_(Array::staging(device, DType::kUInt8, 2, sizeof(Values))),
        on_device_(device, DType::kUInt8, 1, sizeof(Values)) {
    set(values);
  }

  /// Queues the copy, so work that was queued earlier still sees the old values. Two rows of staging memory take turns,
  /// so the host waits only if the copy before the last has not run yet.
  void set(const Values& values) {
    turn_ = 1 - turn_;
    copied_.at(turn_).wait();
    static_cast<Values*>(staged_.data)[turn_] = values;
    copy(staged_.slice({turn_, turn_ + 1}), on_device_);
    copied_.at(turn_) = DeviceMark(device_);
  }

  const Values& on_host() const { return static_cast<const Values*>(staged_.data)[turn_]; }
  /// Only a kernel may follow this pointer.
  const Values* on_device() const { return static_cast<const Values*>(on_device_.data); }

 private:
  Device device_;
  Array staged_;     ///< [2] Values
  Array on_device_;  ///< [1] Values
  std::array<DeviceMark, 2> copied_;
  int64_t turn_ = 0;
};

using StepInputs = DeviceValues<StepValues>;

}  // namespace throng
