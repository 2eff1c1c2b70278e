// The softmax over each row of attention's scores, in place. All matrices are fp32, and of one shape.
#pragma once

#include "core/buffer.hpp"

namespace throng::kernels {

/// Turns `scores` into softmax(scale x scores). A score that is not finite makes its row NaN.
void softmax_rows(const Buffer& scores, float scale);

/// Turns `gradient`, which is that of the `probabilities` that softmax_rows() gave, into the scores' gradient.
void softmax_rows_backward(const Buffer& probabilities, float scale, const Buffer& gradient);

}  // namespace throng::kernels
