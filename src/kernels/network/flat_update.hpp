// The backbone's optimisers, over all parameters at once. They follow PyTorch's SGD and AdamW, and timm's LARS and
// LAMB.
#pragma once

#include "core/buffer.hpp"
#include "core/step_values.hpp"

namespace throng::kernels {

/// All are [rows, columns] fp32 unless stated.
struct FlatState {
  Buffer weights;
  Buffer gradients;      ///< the update clears them
  Buffer momentum;       ///< also Adam's first moment
  Buffer second_moment;  ///< AdamW and LAMB only
  Buffer narrowed;       ///< receives the weights in 16 bits, unless it is empty
  Buffer decay;          ///< [rows]: each row's weight decay
  Buffer rate_factors;   ///< [rows]: what each row's learning rate is multiplied by
  Buffer late_by;        ///< [rows] int32: how many updates had passed when each row's moments began
};

/// What undoes the bias of Adam's moments, which start at zero.
struct AdamBias {
  double first = 1;          ///< the first moment is divided by this
  float root_of_second = 1;  ///< the second moment's root is multiplied by this
  int64_t count = 0;         ///< the updates that these two are for
};

/// `count` is that of the updates, the coming one included.
AdamBias adam_bias(double beta1, double beta2, int64_t count);

struct FlatStep {
  const StepValues* values = nullptr;  ///< on the device: the rate, and the factor that multiplies the gradient
  double momentum = 0;                 ///< also Adam's beta1
  double beta2 = 0;
  double eps = 0;
  const AdamBias* bias = nullptr;  ///< on the device; AdamW and LAMB only
  double trust = 0;                ///< LARS's coefficient
};

/// What LARS and LAMB need in order to scale each tensor's step by its trust ratio.
struct TrustRatios {
  Buffer tensors;  ///< [tensors, 2] int32: the first row and the end row of each tensor that gets a ratio
  Buffer squares;  ///< [rows, 2] fp32 scratch: the sums of squares of each row's weights and of its step
  Buffer ratios;   ///< [rows] fp32: rewritten for the rows of `tensors`, and 1 in all others
};

void flat_sgd(const FlatState& state, const FlatStep& step);
void flat_adamw(const FlatState& state, const FlatStep& step);
/// SGD on (gradient + decay x weight) x ratio, where ratio = trust x |weight| / (|gradient| + decay x |weight|).
void flat_lars(const FlatState& state, const FlatStep& step, const TrustRatios& trust);
/// AdamW's step, decay included, times |weight| / |step|.
void flat_lamb(const FlatState& state, const FlatStep& step, const TrustRatios& trust);

/// running += rate x (batch - running)
void move_statistics(const Buffer& running, const Buffer& batch, double rate);

/// Swaps the values of two fp32 arrays of one size.
void exchange_values(const Buffer& one, const Buffer& other);

/// `out`, one float, receives the sum of the squares of `values`, or a NaN if anything in `guarded` is not finite.
/// `scratch` has a float for each row of `values`. The order of the sum depends only on the shape.
void guarded_squared_norm(const Buffer& values, const Buffer& guarded, const Buffer& scratch, const Buffer& out);

}  // namespace throng::kernels
