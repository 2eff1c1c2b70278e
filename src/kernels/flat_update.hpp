// The backbone's optimisers, each one pass over all parameters. They follow PyTorch's SGD and AdamW.
#pragma once

#include "core/buffer.hpp"

namespace throng::kernels {

/// Matrices of one shape, in fp32 unless stated.
struct FlatState {
  Buffer weights;
  Buffer gradients;      ///< left at zero
  Buffer momentum;       ///< AdamW's first moment
  Buffer second_moment;  ///< AdamW only
  Buffer narrowed;       ///< receives the weights in 16 bits, unless it is empty
  Buffer decay;          ///< one column: each row's weight decay
};

struct FlatStep {
  double lr = 0;
  double factor = 1;    ///< multiplies the gradient
  double momentum = 0;  ///< AdamW's beta1
  double beta2 = 0;
  double eps = 0;
  int64_t count = 1;  ///< of AdamW's updates, this one included
};

void flat_sgd(const FlatState& state, const FlatStep& step);
void flat_adamw(const FlatState& state, const FlatStep& step);

/// running += rate x (batch - running)
void move_statistics(const Buffer& running, const Buffer& batch, double rate);

/// `out`, one float, receives the sum of the squares of `values`, or a NaN if anything in `guarded` is not finite.
/// `scratch` has a float for each row of `values`. The order of the sum depends only on the shape.
void guarded_squared_norm(const Buffer& values, const Buffer& guarded, const Buffer& scratch, const Buffer& out);

}  // namespace throng::kernels
