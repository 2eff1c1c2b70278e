// Random numbers for a kernel whose launch must look the same in every step.
#pragma once

#include "core/random.hpp"
#include "core/step_values.hpp"

namespace throng {

/// Random(seed, purpose, step).fork(index), where the kernel itself reads the step.
struct StepRandom {
  Random purpose;                      ///< Random::for_purpose(seed, purpose)
  const StepValues* values = nullptr;  ///< on the device
  int64_t index = 0;

  StepRandom forked(int64_t new_index) const { return {purpose, values, new_index}; }
  /// Only a kernel may call this.
  THRONG_PORTABLE Random table() const { return purpose.at_step(values->step).fork(index); }
};

}  // namespace throng
