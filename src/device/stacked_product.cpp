#include "device/stacked_product.hpp"

#include <ATen/ops/bmm.h>

#include "device/cpu/fp32_product.hpp"

namespace throng {

void multiply_stacks(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out) {
  if (onednn_is_faster(a, b)) return multiply_in_onednn(a, b, out, /*adds=*/false);
  at::Tensor result = out;
  at::bmm_out(result, a, b);
}

}  // namespace throng
