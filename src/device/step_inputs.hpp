// A step's values at one address in the device's memory. Kernels get that address in place of the values, so their
// launches look the same in every step.
#pragma once

#include "core/step_values.hpp"
#include "device/array.hpp"

namespace throng {

class StepInputs {
 public:
  explicit StepInputs(const Device& device, const StepValues& values = {})
      : staged_(Array::staging(device, DType::kUInt8, 2, sizeof(StepValues))),
        on_device_(device, DType::kUInt8, 1, sizeof(StepValues)) {
    set(values);
  }

  /// Queues the copy, so work that was queued earlier still sees the old values. Two rows of staging memory take turns:
  /// wait for the device between a call and the next but one.
  void set(const StepValues& values) {
    turn_ = 1 - turn_;
    static_cast<StepValues*>(staged_.data)[turn_] = values;
    copy(staged_.slice({turn_, turn_ + 1}), on_device_);
  }

  const StepValues& on_host() const { return static_cast<const StepValues*>(staged_.data)[turn_]; }
  /// Only a kernel may follow this pointer.
  const StepValues* on_device() const { return static_cast<const StepValues*>(on_device_.data); }

 private:
  Array staged_;     ///< [2] StepValues
  Array on_device_;  ///< [1] StepValues
  int64_t turn_ = 0;
};

}  // namespace throng
