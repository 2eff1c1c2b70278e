// The layers that normalise.
#include <ATen/ops/_batch_norm_impl_index.h>
#include <ATen/ops/_batch_norm_impl_index_backward.h>
#include <ATen/ops/empty.h>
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
          .moments = as_buffer(call.pass.moments[call.index].mean),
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

kernels::NormGradients gradients_of(const Call& call) {
  const Parameters& parameters = call.compiled.parameters;
  return {parameters.total(call.layer().weight), parameters.total(call.layer().bias),
          parameters.total(slopes_of(call))};
}

/// Otherwise the norm takes its running statistics: in evaluation, and under backbone.freeze_norm_stats.
bool takes_batch_statistics(const Call& call) {
  return call.pass.training && !call.compiled.network.settings.freeze_norm_stats;
}

bool precedes_norm(const Call& call) {
  const std::vector<Node>& nodes = call.compiled.program.nodes;
  return call.index + 1 < std::ssize(nodes) && nodes[call.index + 1].follows_norm;
}

at::Tensor fused_norm(const Call& call) {
  const Layer& layer = call.layer();
  const Parameters& parameters = call.compiled.parameters;
  if (!call.is_replay) {
    call.pass.moments[call.index].mean = at::empty({2, layer.shape.channels}, call.input().options().dtype(at::kFloat));
  }
  const kernels::Norm norm = norm_of(call);
  at::Tensor result = call.elementwise_output();
  kernels::NormOutput output{.out = rows_of(result)};
  if (call.node().other != kNone) output.residual = rows_of(call.pass.outputs[call.node().other]);
  if (call.is_replay) {
    kernels::normalise_again(norm, output);
  } else if (takes_batch_statistics(call)) {
    if (!call.node().follows_norm) kernels::sum_moments(norm, sums_of(call));
    if (precedes_norm(call)) output.sums = sums_of(call);
    const kernels::BatchSums batch{.sums = sums_of(call),
                                   .count = all_reduce_sums(call, norm.x.rows),
                                   .total = {parameters.total(layer.mean), parameters.total(layer.variance)},
                                   .share = call.pass.share};
    kernels::normalise_by_batch(norm, batch, layer.eps, output);
  } else {
    kernels::normalise_by_running(norm, {parameters.value(layer.mean), parameters.value(layer.variance)}, layer.eps,
                                  output);
  }
  return result;
}

void fused_norm_backward(const Call& call, at::Tensor& gradient) {
  const kernels::Norm norm = norm_of(call);
  if (call.node().other != kNone) call.add_gradient(call.node().other, gradient);
  if (!precedes_norm(call)) kernels::sum_norm_gradients(norm, rows_of(gradient), sums_of(call), gradients_of(call));
  // The sums carry the part of the input's gradient that passes through the batch's statistics.
  if (!takes_batch_statistics(call)) fill(sums_of(call), 0);
  at::Tensor& so_far = call.pass.gradients[call.node().input];
  at::Tensor result = call.elementwise_gradient(gradient);
  kernels::NormInputGradient of_input{.out = rows_of(result), .addend = rows_of(so_far)};
  if (call.node().follows_norm) {  // all others who read the input have had their backward pass, so this completes it
    const Call earlier{call.compiled, call.pass, call.node().input};
    of_input.earlier = norm_of(earlier);
    of_input.of_earlier = gradients_of(earlier);
  }
  kernels::norm_input_gradient(norm, rows_of(gradient), sums_of(call), all_reduce_sums(call, norm.x.rows), of_input);
  so_far = std::move(result);
}

/// What torch.nn.BatchNorm2d calls. On a GPU that is cuDNN in fp32 and fp16, and ATen's own kernels in bf16.
at::Tensor batch_norm(const Call& call) {
  const Layer& layer = call.layer();
  const bool of_batch = takes_batch_statistics(call);
  // With a momentum of 1 the operator leaves the batch's own statistics where the running ones would go.
  const at::Tensor batch =
      of_batch ? at::zeros({2, layer.shape.channels}, call.input().options().dtype(at::kFloat)) : at::Tensor();
  const auto [output, mean, inverse, reserve, backend] = at::_batch_norm_impl_index(
      as_nchw(call.input()), call.value(layer.weight), call.value(layer.bias),
      of_batch ? batch[0] : call.value(layer.mean), of_batch ? batch[1] : call.value(layer.variance), of_batch,
      /*momentum=*/1, layer.eps, /*cudnn_enabled=*/true);
  if (of_batch && !call.is_replay) {
    call.accumulator(layer.mean).add_(batch[0], call.pass.share);
    call.accumulator(layer.variance).add_(batch[1], call.pass.share);
  }
  if (!call.is_replay) call.pass.moments[call.index] = {mean, inverse, reserve, backend};
  return from_nchw(output);
}

void batch_norm_backward(const Call& call, at::Tensor& gradient) {
  const Layer& layer = call.layer();
  const SavedMoments& saved = call.pass.moments[call.index];
  const at::Tensor scale = call.accumulator(layer.weight);
  const at::Tensor bias = call.accumulator(layer.bias);
  const bool of_batch = takes_batch_statistics(call);
  const auto running = [&](int entry) { return of_batch ? at::Tensor() : call.value(entry); };
  const auto [of_input, of_scale, of_bias] = at::_batch_norm_impl_index_backward(
      saved.backend, as_nchw(call.input()), as_nchw(gradient), call.value(layer.weight), running(layer.mean),
      running(layer.variance), saved.mean, saved.inverse, /*train=*/of_batch, layer.eps,
      {true, scale.defined(), bias.defined()}, saved.reserve);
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
  const SavedMoments& saved = call.pass.moments[call.index];
  auto [of_input, of_scale, of_bias] = at::native_layer_norm_backward(
      gradient.to(call.input_type()), call.input(), {layer.shape.channels}, saved.mean, saved.inverse,
      call.value(layer.weight), call.value(layer.bias), {true, true, true});
  if (call.trains(layer.weight)) call.accumulator(layer.weight).add_(of_scale);
  if (call.trains(layer.bias)) call.accumulator(layer.bias).add_(of_bias);
  call.add_gradient(call.node().input, std::move(of_input));
}

}  // namespace

const Operator kFusedNormOperator{fused_norm, fused_norm_backward};
const Operator kBatchNormOperator{batch_norm, batch_norm_backward};
const Operator kLayerNormOperator{layer_norm, layer_norm_backward};

}  // namespace throng
