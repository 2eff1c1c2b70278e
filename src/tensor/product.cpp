#include "tensor/product.hpp"

#include <ATen/ops/mm.h>

#include "core/error.hpp"
#include "tensor/aten.hpp"

namespace throng {
namespace {

at::Tensor tensor_of(const Factor& factor) {
  return factor.is_transposed ? as_tensor(factor.matrix).t() : as_tensor(factor.matrix);
}

}  // namespace

void multiply(const Factor& a, const Factor& b, const Buffer& out) {
  const at::Tensor left = tensor_of(a);
  const at::Tensor right = tensor_of(b);
  require(left.size(0) == out.rows && right.size(1) == out.columns, "a product has the shape of its output");
  at::Tensor result = as_tensor(out);
  if (out.type == a.matrix.type) {
    at::mm_out(result, left, right);
  } else {
    at::mm_out(result, left, right, result.scalar_type());
  }
}

}  // namespace throng
