#include "tower/layers/linear.hpp"

#include <ATen/ops/addmm.h>

#include "device/tensor_product.hpp"

namespace throng {

at::Tensor linear_output(const at::Tensor& input, const at::Tensor& weights, const at::Tensor& bias) {
  const bool has_bias = bias.defined();
  // cuBLAS adds the bias within the product's launch, and a 16-bit result is then rounded only once.
  if (has_bias && !(input.is_cpu() && input.scalar_type() == at::kFloat)) return at::addmm(bias, input, weights.t());
  const at::Tensor output = input.new_empty({input.size(0), weights.size(0)});
  multiply_tensors(input, weights.t(), output);
  return has_bias ? output.add_(bias) : output;  // afterwards, since the product hides the wait for uncached memory
}

at::Tensor linear_input_gradient(const at::Tensor& gradient, const at::Tensor& weights) {
  const at::Tensor of_input = gradient.new_empty({gradient.size(0), weights.size(1)});
  multiply_tensors(gradient, weights, of_input);
  return of_input;
}

void add_linear_weight_gradient(const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& total) {
  // In place where the types allow it: the last layer's weights can be half of the network's.
  if (input.scalar_type() == at::kFloat) return multiply_tensors(gradient.t(), input, total, /*adds=*/true);
  total.add_(gradient.t().mm(input));
}

void add_bias_gradient(const at::Tensor& gradient, const at::Tensor& total) {
  // To sum 16-bit values a CPU copies them to fp32, so it takes a few rows at a time.
  constexpr int64_t kMostCopied = 262144;
  const bool is_copied = gradient.is_cpu() && gradient.scalar_type() != at::kFloat;
  for (const at::Tensor& rows : gradient.split(is_copied ? 1 + kMostCopied / gradient.size(1) : gradient.size(0))) {
    total.add_(rows.sum({0}, false, at::kFloat));
  }
}

}  // namespace throng
