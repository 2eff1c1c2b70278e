// The layers that normalise.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>
#include <ATen/ops/zeros.h>

#include "comm/collectives.hpp"
#include "kernels/network/batch_norm.hpp"
#include "tower/native/operators/operators.hpp"

namespace throng {
namespace {

int slopes_of(const Call& call) {
  const int activation = call.node().activation;
  return activation == kNone ? kNone : call.compiled.network.layers[activation].weight;
}

kernels::Norm norm_of(const Call& call) {
  const Parameters& parameters = call.compiled.parameters;
  return {.x = rows_of(call.input()),
          .moments = as_buffer(call.pass.moments[call.index][0]),
          .scale = parameters.value(call.layer().weight),
          .bias = parameters.value(call.layer().bias),
          .slopes = parameters.value(slopes_of(call)),
          .common_slope = call.node().activation == kNone ? 1.0F : 0.0F,
          .scratch = call.compiled.norm_scratch};
}

Buffer sums_of(const Call& call) { return call.compiled.norm_sums.reshaped(2, call.layer().shape.channels); }

/// All-reduces the sums over the ranks that normalise together, and returns how many rows they then cover.
int64_t all_reduce_sums(const Call& call, int64_t rows) {
  Collectives* ranks = call.compiled.norm_ranks;
  if (ranks == nullptr) return rows;
  ranks->wait(ranks->all_reduce(sums_of(call), Reduction::kSum));
  return rows * ranks->size();
}

void find_moments(const Call& call) {
  const Layer& layer = call.layer();
  const Parameters& parameters = call.compiled.parameters;
  call.pass.moments[call.index][0] = at::empty({2, layer.shape.channels}, call.input().options().dtype(at::kFloat));
  const kernels::Norm norm = norm_of(call);
  if (!call.pass.training) {
    return kernels::set_running_moments(norm, {parameters.value(layer.mean), parameters.value(layer.variance)},
                                        layer.eps);
  }
  kernels::sum_moments(norm, sums_of(call));
  kernels::set_batch_moments(norm, sums_of(call), all_reduce_sums(call, norm.x.rows), layer.eps,
                             {parameters.total(layer.mean), parameters.total(layer.variance)}, call.pass.share);
}

at::Tensor fused_norm(const Call& call) {
  if (!call.is_replay) find_moments(call);
  at::Tensor output = at::empty_like(call.input());
  const int other = call.node().other;
  kernels::normalise(norm_of(call), other == kNone ? Buffer{} : rows_of(call.pass.outputs[other]), rows_of(output));
  return output;
}

void fused_norm_backward(const Call& call, at::Tensor& gradient) {
  const Parameters& parameters = call.compiled.parameters;
  const kernels::Norm norm = norm_of(call);
  if (call.node().other != kNone) call.add_gradient(call.node().other, gradient);
  kernels::sum_norm_gradients(
      norm, rows_of(gradient), sums_of(call),
      {parameters.total(call.layer().weight), parameters.total(call.layer().bias), parameters.total(slopes_of(call))});
  at::Tensor& so_far = call.pass.gradients[call.node().input];
  at::Tensor result = is_unshared(gradient) ? gradient : at::empty_like(gradient);
  kernels::norm_input_gradient(norm, rows_of(gradient), sums_of(call), all_reduce_sums(call, norm.x.rows),
                               rows_of(so_far), rows_of(result));
  so_far = std::move(result);
}

at::Tensor batch_norm(const Call& call) {
  const Layer& layer = call.layer();
  const bool training = call.pass.training;
  // With a momentum of 1 the operator leaves the batch's own statistics where the running ones would go.
  const at::Tensor batch = at::zeros({2, layer.shape.channels}, call.input().options().dtype(at::kFloat));
  const auto [output, mean, inverse] = at::native_batch_norm(
      as_nchw(call.input()), call.value(layer.weight), call.value(layer.bias),
      training ? batch[0] : call.value(layer.mean), training ? batch[1] : call.value(layer.variance), training,
      /*momentum=*/1, layer.eps);
  if (training && !call.is_replay) {
    call.accumulator(layer.mean).add_(batch[0], call.pass.share);
    call.accumulator(layer.variance).add_(batch[1], call.pass.share);
    call.pass.moments[call.index] = {mean, inverse};
  }
  return from_nchw(output);
}

void batch_norm_backward(const Call& call, at::Tensor& gradient) {
  const Layer& layer = call.layer();
  const auto& [mean, inverse] = call.pass.moments[call.index];
  const at::Tensor scale = call.accumulator(layer.weight);
  const at::Tensor bias = call.accumulator(layer.bias);
  const auto [of_input, of_scale, of_bias] = at::native_batch_norm_backward(
      as_nchw(gradient), as_nchw(call.input()), call.value(layer.weight), std::nullopt, std::nullopt, mean, inverse,
      /*train=*/true, layer.eps, {true, scale.defined(), bias.defined()});
  if (scale.defined()) scale.add_(of_scale);
  if (bias.defined()) bias.add_(of_bias);
  call.add_gradient(call.node().input, from_nchw(of_input));
}

at::Tensor layer_norm(const Call& call) {
  const Layer& layer = call.layer();
  const auto [output, mean, inverse] = at::native_layer_norm(
      call.input(), {layer.shape.channels}, call.value(layer.weight), call.value(layer.bias), layer.eps);
  call.pass.moments[call.index] = {mean, inverse};
  return output.to(call.output_type());
}

void layer_norm_backward(const Call& call, at::Tensor& gradient) {
  const Layer& layer = call.layer();
  const auto& [mean, inverse] = call.pass.moments[call.index];
  auto [of_input, of_scale, of_bias] =
      at::native_layer_norm_backward(gradient.to(call.input_type()), call.input(), {layer.shape.channels}, mean,
                                     inverse, call.value(layer.weight), call.value(layer.bias), {true, true, true});
  call.accumulator(layer.weight).add_(of_scale);
  call.accumulator(layer.bias).add_(of_bias);
  call.add_gradient(call.node().input, std::move(of_input));
}

}  // namespace

const Operator kFusedNormOperator{fused_norm, fused_norm_backward};
const Operator kBatchNormOperator{batch_norm, batch_norm_backward};
const Operator kLayerNormOperator{layer_norm, layer_norm_backward};

}  // namespace throng
