// The numbers that change from one training step to the next. Kernels read them from the device's memory, where
// StepInputs (device/step_inputs.hpp) keeps them.
#pragma once

#include <cstdint>

namespace throng {

struct StepValues {
  int64_t step = 1;            ///< counted from 1
  double lr = 0;               ///< the learning rate
  double loss_scale = 1;       ///< multiplies the gradient of the embeddings, to keep it within fp16's range
  double gradient_factor = 1;  ///< undoes the loss scale and clips; it is known once the gradient's norm is
};

}  // namespace throng
