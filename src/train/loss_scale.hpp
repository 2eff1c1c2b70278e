// Dynamic loss scaling, which keeps fp16 gradients inside fp16's range. Other precisions have a scale of 1.
#pragma once

#include <algorithm>
#include <cstdint>

#include "config/train_keys.hpp"

namespace throng {

struct LossScale {
  static constexpr int64_t kGoodStepsToDouble = 2000;
  static constexpr double kLargest = 0x1p40;

  explicit LossScale(const TrainSettings& train)
      : is_dynamic(train.precision == Precision::kFloat16), value(is_dynamic ? train.loss_scale : 1) {}

  /// Whether a lower scale might mend an overflow.
  bool can_fall() const { return value > 1; }

  void record(bool overflowed) {
    if (!is_dynamic) return;
    good_steps = overflowed ? 0 : (good_steps + 1) % kGoodStepsToDouble;
    if (good_steps == 0) value = std::clamp(overflowed ? value / 2 : value * 2, 1.0, kLargest);
  }

  bool is_dynamic;
  double value;
  int64_t good_steps = 0;
};

}  // namespace throng
