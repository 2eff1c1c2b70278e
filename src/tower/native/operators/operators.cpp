// The layers that neither multiply matrices nor normalise, and the table of all operators.
#include "tower/native/operators/operators.hpp"

#include <ATen/ops/_prelu_kernel.h>
#include <ATen/ops/_prelu_kernel_backward.h>
#include <ATen/ops/clamp.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/hardtanh_backward.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward.h>
#include <ATen/ops/threshold_backward.h>

#include <map>

#include "kernels/network/activations.hpp"
#include "kernels/network/batch_norm.hpp"

namespace throng {
namespace {

int64_t widest_norm(const Network& network) {
  int64_t widest = 1;
  for (const Layer& layer : network.layers) {
    if (layer.kind == LayerKind::kBatchNorm) widest = std::max(widest, layer.shape.channels);
  }
  return widest;
}

at::Tensor flat_or_undefined(const Buffer& buffer) {
  return buffer.size() > 0 ? as_tensor(buffer).view(-1) : at::Tensor();
}

void add_input_gradient(const Call& call, const at::Tensor& gradient) {
  call.add_gradient(call.node().input, gradient.to(call.input_type()));
}

std::array<int64_t, 4> input_sizes(const Call& call, const at::Tensor& gradient) {
  const Shape& shape = call.input_layer().shape;
  return {gradient.size(0), shape.height, shape.width, shape.channels};
}

at::Tensor slopes(const Call& call) { return call.value(call.layer().weight).to(call.input_type()); }

at::Tensor prelu(const Call& call) { return at::_prelu_kernel(call.input(), slopes(call)); }

void prelu_backward(const Call& call, at::Tensor& gradient) {
  const auto [of_input, of_slopes] = at::_prelu_kernel_backward(gradient, call.input(), slopes(call));
  if (call.trains(call.layer().weight)) {
    call.accumulator(call.layer().weight).add_(as_rows(of_slopes).sum({0}, false, at::kFloat));
  }
  add_input_gradient(call, of_input);
}

at::Tensor relu(const Call& call) {
  at::Tensor output = call.elementwise_output();
  return at::clamp_out(output, call.input(), 0);
}

void relu_backward(const Call& call, at::Tensor& gradient) {
  at::Tensor of_input = call.elementwise_gradient(gradient);
  add_input_gradient(call, at::threshold_backward_out(of_input, gradient, call.pass.outputs[call.index], 0));
}

at::Tensor relu6(const Call& call) {
  at::Tensor output = call.elementwise_output();
  return at::clamp_out(output, call.input(), 0, 6);
}

void relu6_backward(const Call& call, at::Tensor& gradient) {
  at::Tensor of_input = call.elementwise_gradient(gradient);
  add_input_gradient(call, at::hardtanh_backward_out(of_input, gradient, call.pass.outputs[call.index], 0, 6));
}

at::Tensor add(const Call& call) {
  const at::Tensor& other = call.pass.outputs[call.node().other];
  return call.overwrites_input && is_unshared(call.input()) ? call.input().add_(other) : call.input().add(other);
}

/// The second input has the output's type; the first may be narrower.
void add_backward(const Call& call, at::Tensor& gradient) {
  add_input_gradient(call, gradient);
  call.add_gradient(call.node().other, gradient);
}

std::tuple<at::Tensor, at::Tensor> maxima_and_indices(const Call& call) {
  const Layer& layer = call.layer();
  return at::max_pool2d_with_indices(as_nchw(call.input()), {layer.kernel.height, layer.kernel.width}, layer.stride,
                                     layer.padding);
}

at::Tensor max_pool(const Call& call) {
  if (call.layer().kernel.pixels() == 1) return strided(call.input(), call.layer().stride).contiguous();
  return from_nchw(std::get<0>(maxima_and_indices(call)));
}

void max_pool_backward(const Call& call, at::Tensor& gradient) {
  const Layer& layer = call.layer();
  if (layer.kernel.pixels() == 1) {
    const at::Tensor spread = gradient.new_zeros(input_sizes(call, gradient));
    strided(spread, layer.stride).copy_(gradient);
    return add_input_gradient(call, spread);
  }
  const at::Tensor indices = std::get<1>(maxima_and_indices(call));  // found again, as keeping each takes 8 bytes
  add_input_gradient(call, from_nchw(at::max_pool2d_with_indices_backward(
                               as_nchw(gradient), as_nchw(call.input()), {layer.kernel.height, layer.kernel.width},
                               layer.stride, layer.padding, 1, false, indices)));
}

at::Tensor average_pool(const Call& call) { return call.input().mean({1, 2}, true, call.output_type()); }

void average_pool_backward(const Call& call, at::Tensor& gradient) {
  const at::Tensor each = gradient.div(call.input_layer().shape.pixels()).to(call.input_type());
  add_input_gradient(call, each.expand(input_sizes(call, gradient)).contiguous());
}

at::Tensor flatten(const Call& call) { return call.input().view({call.input().size(0), 1, 1, -1}); }

void flatten_backward(const Call& call, at::Tensor& gradient) {
  add_input_gradient(call, gradient.view(input_sizes(call, gradient)));
}

at::Tensor tokens(const Call& call) {
  const Shape& shape = call.layer().shape;
  return call.input()
      .view({-1, shape.size()})
      .add(call.value(call.layer().weight))
      .view({-1, shape.height, 1, shape.channels});
}

void tokens_backward(const Call& call, at::Tensor& gradient) {
  if (call.trains(call.layer().weight)) call.accumulator(call.layer().weight).add_(gradient.sum(0).view(-1));
  flatten_backward(call, gradient);
}

at::Tensor dropped(const Call& call, const at::Tensor& tensor, at::Tensor result) {
  const Layer& layer = call.layer();
  kernels::drop(as_buffer(tensor),
                layer.kind == LayerKind::kDropout ? kernels::Dropped::kElements : kernels::Dropped::kImages, layer.rate,
                call.pass.random.forked(call.node().layer), call.pass.first_image, as_buffer(result));
  return result;
}

at::Tensor drop(const Call& call) {
  return call.pass.training ? dropped(call, call.input(), call.elementwise_output()) : call.input();
}

void drop_backward(const Call& call, at::Tensor& gradient) {
  add_input_gradient(call, dropped(call, gradient, call.elementwise_gradient(gradient)));
}

/// The tokens that masking keeps, as [images x kept] int64 indices into all images' tokens. Every call in a pass draws
/// the same ones.
at::Tensor kept_tokens(const Call& call, const at::Tensor& like) {
  const int64_t count = std::min(call.layer().training_pixels, call.input_layer().training_pixels);
  const at::Tensor kept = at::empty({like.size(0), count}, like.options().dtype(at::kLong));
  kernels::choose_tokens(call.layer().shape.pixels(), call.pass.random.forked(0), call.pass.first_image,
                         as_buffer(kept));
  return kept.view(-1);
}

at::Tensor gather_tokens(const Call& call, const at::Tensor& all) {
  return as_rows(all).index_select(0, kept_tokens(call, all)).view({all.size(0), -1, 1, all.size(3)});
}

at::Tensor scatter_tokens(const Call& call, const at::Tensor& kept, const at::Tensor& filler) {
  at::Tensor all = kept.new_empty({kept.size(0), call.layer().shape.pixels(), 1, kept.size(3)});
  as_rows(all.copy_(filler)).index_copy_(0, kept_tokens(call, kept), as_rows(kept));
  return all;
}

bool masks(const Call& call) { return call.pass.training && call.compiled.network.settings.mask_ratio > 0; }

at::Tensor mask_tokens(const Call& call) { return masks(call) ? gather_tokens(call, call.input()) : call.input(); }

void mask_tokens_backward(const Call& call, at::Tensor& gradient) {
  add_input_gradient(call, scatter_tokens(call, gradient, gradient.new_zeros({1})));
}

at::Tensor restore_tokens(const Call& call) {
  return masks(call) ? scatter_tokens(call, call.input(), call.value(call.layer().weight)) : call.input();
}

void restore_tokens_backward(const Call& call, at::Tensor& gradient) {
  if (!masks(call)) return add_input_gradient(call, gradient);
  if (call.trains(call.layer().weight)) {
    call.accumulator(call.layer().weight).add_(as_rows(gradient).index_fill(0, kept_tokens(call, gradient), 0).sum(0));
  }
  add_input_gradient(call, gather_tokens(call, gradient));
}

}  // namespace

CompiledNetwork::CompiledNetwork(const Network& described, const Parameters& values, const Method& chosen,
                                 const Device& device, Collectives* synchronised)
    : network(described),
      parameters(values),
      method(chosen),
      program(compile(network, method)),
      norm_ranks(synchronised),
      norm_scratch(device, DType::kFloat32, kernels::norm_scratch_size(widest_norm(network), device.space)),
      norm_sums(device, DType::kFloat64, 2, widest_norm(network)) {}

at::Tensor Call::elementwise_output() const {
  return overwrites_input && is_unshared(input()) ? input() : at::empty_like(input());
}

at::Tensor Call::elementwise_gradient(const at::Tensor& gradient) const {
  return compiled.method.fused && is_unshared(gradient) ? gradient : at::empty_like(gradient);
}

at::Tensor Call::value(int entry) const { return flat_or_undefined(compiled.parameters.value(entry)); }

at::Tensor Call::accumulator(int entry) const { return flat_or_undefined(compiled.parameters.total(entry)); }

void Call::add_gradient(int node, at::Tensor gradient) const {
  at::Tensor& so_far = pass.gradients[node];
  if (!so_far.defined()) {
    so_far = std::move(gradient);
  } else if (is_unshared(so_far)) {
    so_far.add_(gradient);
  } else {
    so_far = so_far.add(gradient);
  }
}

const Operator& operator_for(const Call& call) {
  static const std::map<LayerKind, Operator> operators{
      {LayerKind::kConvolution, kConvolutionOperator},
      {LayerKind::kBatchNorm, kBatchNormOperator},
      {LayerKind::kPRelu, {prelu, prelu_backward}},
      {LayerKind::kRelu, {relu, relu_backward}},
      {LayerKind::kRelu6, {relu6, relu6_backward}},
      {LayerKind::kAdd, {add, add_backward}},
      {LayerKind::kMaxPool, {max_pool, max_pool_backward}},
      {LayerKind::kAveragePool, {average_pool, average_pool_backward}},
      {LayerKind::kFlatten, {flatten, flatten_backward}},
      {LayerKind::kLinear, kLinearOperator},
      {LayerKind::kTokens, {tokens, tokens_backward}},
      {LayerKind::kLayerNorm, kLayerNormOperator},
      {LayerKind::kAttention, kAttentionOperator},
      {LayerKind::kDropout, {drop, drop_backward}},
      {LayerKind::kDropPath, {drop, drop_backward}},
      {LayerKind::kMaskTokens, {mask_tokens, mask_tokens_backward}},
      {LayerKind::kRestoreTokens, {restore_tokens, restore_tokens_backward}},
  };
  const LayerKind kind = call.layer().kind;
  if (takes_fast_attention(call.compiled.method, call.layer())) return kFastAttentionOperator;
  return kind == LayerKind::kBatchNorm && call.compiled.method.fused ? kFusedNormOperator : operators.at(kind);
}

}  // namespace throng
