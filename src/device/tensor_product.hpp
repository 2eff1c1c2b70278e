// device/product.hpp's products for code that holds LibTorch's tensors, which may be views with gaps between rows.
#pragma once

#include "device/aten.hpp"

namespace throng {

/// out = a b, or with `adds` out += a b, by the device's fastest method. All three are matrices of one type. In `a` and
/// `b` either the rows or the columns are contiguous, and in `out` the rows. Autograd does not see it.
void multiply_tensors(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out, bool adds = false);

/// out[i] = a[i] b[i], by the device's fastest method. All three are [count, rows, columns] of one type. `out` is
/// contiguous, and each factor is so too or is the transpose of one that is. Autograd does not see it.
void multiply_stacks(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out);

}  // namespace throng
