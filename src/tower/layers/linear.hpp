// A linear layer's output and gradients, for any kind of tower. `input` is [rows, in], `weights` [out, in] and
// `gradient`, the output's, [rows, out]. All are of one type. Autograd sees none of these.
#pragma once

#include "device/aten.hpp"

namespace throng {

/// input weights' + bias, where `bias` is [out] or undefined.
at::Tensor linear_output(const at::Tensor& input, const at::Tensor& weights, const at::Tensor& bias);

at::Tensor linear_input_gradient(const at::Tensor& gradient, const at::Tensor& weights);

/// Adds the weights' gradient to `total`, [out, in] fp32.
void add_linear_weight_gradient(const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& total);

/// Adds the bias's gradient, which is the sum of the rows, to `total`, [out] fp32.
void add_bias_gradient(const at::Tensor& gradient, const at::Tensor& total);

}  // namespace throng
