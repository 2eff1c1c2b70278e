// Many small matrix products of one shape in one call, such as those of attention's heads.
#pragma once

#include "device/aten.hpp"

namespace throng {

/// out[i] = a[i] b[i], by the device's fastest method. All three are [count, rows, columns] of one type. `out` is
/// contiguous, and each factor is so too or is the transpose of one that is. Autograd does not see it.
void multiply_stacks(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out);

}  // namespace throng
