// BatchNorm with the residual sum and the ReLU after it, as one pass of kernels/network/batch_norm.hpp.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/threshold_backward.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "device/aten.hpp"
#include "kernels/network/batch_norm.hpp"
#include "tower/exported/fused.hpp"

namespace throng::exported {
namespace {

using torch::autograd::AutogradContext;
using MaybeTensor = std::optional<at::Tensor>;

/// All of a call but its activations. The tensors are [channels] fp32; all but the statistics may be undefined.
struct Settings : torch::CustomClassHolder {
  at::Tensor scale, bias;
  at::Tensor scale_total, bias_total;
  at::Tensor running_mean, running_variance;
  bool of_batch = false;
  double momentum = 0;
  double eps = 0;
  bool has_residual = false;
  bool has_relu = false;
  /// The backward pass finds the ReLU's zeros in the output. Otherwise the kernels work them out again from the input.
  bool keeps_output = false;
  bool wants_input_gradient = false;
  bool is_rehearsal = false;
};

Buffer vector_in(const at::Tensor& tensor) { return tensor.defined() ? as_buffer(tensor) : Buffer{}; }

/// The kernels' view of a norm, with the memory that they work in.
struct Work {
  Work(const at::Tensor& x, const at::Tensor& moments, const Settings& settings)
      : scratch(at::empty({kernels::norm_scratch_size(x.size(1), as_buffer(moments).space)}, moments.options())),
        sums(at::empty_like(moments, moments.options().dtype(at::kDouble))),
        norm{.x = pixels_in(x),
             .moments = as_buffer(moments),
             .scale = vector_in(settings.scale),
             .bias = vector_in(settings.bias),
             .scratch = as_buffer(scratch)} {}

  at::Tensor scratch;
  at::Tensor sums;  ///< [2, channels] fp64
  kernels::Norm norm;
};

void normalise(const Work& work, const Settings& settings, const at::Tensor& residual, const at::Tensor& output) {
  const kernels::NormOutput to{
      .out = pixels_in(output), .residual = pixels_in(residual), .rectifies = settings.has_relu};
  const kernels::Statistics running{as_buffer(settings.running_mean), as_buffer(settings.running_variance)};
  if (!settings.of_batch) return kernels::normalise_by_running(work.norm, running, settings.eps, to);
  const kernels::BatchSums batch{.sums = as_buffer(work.sums),
                                 .count = work.norm.x.rows,
                                 .total = running,
                                 .share = settings.momentum,
                                 .kept = static_cast<float>(1 - settings.momentum)};
  kernels::sum_moments(work.norm, batch.sums);
  kernels::normalise_by_batch(work.norm, batch, settings.eps, to);
}

void differentiate(Work work, const Settings& settings, const at::Tensor& gradient, const at::Tensor& of_input) {
  if (settings.has_relu && !settings.keeps_output) work.norm.common_slope = 0;
  const kernels::NormGradients totals{vector_in(settings.scale_total), vector_in(settings.bias_total)};
  if (settings.of_batch || totals.scale.size() > 0 || totals.bias.size() > 0) {
    kernels::sum_norm_gradients(work.norm, pixels_in(gradient), as_buffer(work.sums), totals);
  }
  if (!of_input.defined()) return;
  if (!settings.of_batch) work.sums.zero_();  // they carry what passes through the batch's statistics
  kernels::norm_input_gradient(work.norm, pixels_in(gradient), as_buffer(work.sums), work.norm.x.rows,
                               {.out = pixels_in(of_input)});
}

struct FusedNorm : torch::autograd::Function<FusedNorm> {
  /// The scale and the bias are arguments so that autograd runs the backward pass for their sake.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const MaybeTensor& residual,
                            const MaybeTensor& /*scale*/, const MaybeTensor& /*bias*/,
                            const c10::intrusive_ptr<Settings>& settings) {
    const at::Tensor output = at::empty_like(x);
    const at::Tensor moments = at::empty({2, x.size(1)}, x.options().dtype(at::kFloat));
    if (settings->is_rehearsal) {
      output.fill_(1);
    } else {
      normalise(Work(x, moments, *settings), *settings, residual.value_or(at::Tensor()), output);
    }
    context->save_for_backward({x, moments, settings->keeps_output ? output : at::Tensor()});
    context->saved_data["settings"] = c10::IValue::make_capsule(settings);
    return output;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const auto settings = c10::static_intrusive_pointer_cast<Settings>(context->saved_data["settings"].toCapsule());
    const Tensors saved = context->get_saved_variables();
    const at::Tensor& x = saved[0];
    at::Tensor gradient = gradients.front();
    if (!has_channels_last(gradient)) gradient = at::empty_like(x).copy_(gradient);
    if (settings->keeps_output) {
      at::Tensor masked = at::empty_like(x);
      gradient = at::threshold_backward_out(masked, gradient, saved[2], 0);
    }
    const at::Tensor of_input = settings->wants_input_gradient ? at::empty_like(x) : at::Tensor();
    if (!settings->is_rehearsal) {
      differentiate(Work(x, saved[1], *settings), *settings, gradient, of_input);
    } else if (of_input.defined()) {
      of_input.zero_();
    }
    return {of_input, settings->has_residual ? gradient : at::Tensor(), {}, {}, {}};
  }
};

/// The kernels trust all sizes.
bool suits_kernels(const at::Tensor& x, const Settings& settings) {
  if (!has_floats(x) || x.dim() < 2 || !has_channels_last(x)) return false;
  if (!settings.running_mean.defined() || !settings.running_variance.defined()) return false;
  if (settings.of_batch && x.numel() == x.size(1)) return false;  // one value has no variance
  const auto fits = [&](const at::Tensor& vector) {
    return !vector.defined() || (vector.dim() == 1 && vector.numel() == x.size(1) && vector.is_contiguous() &&
                                 vector.scalar_type() == at::kFloat && vector.device() == x.device());
  };
  return fits(settings.scale) && fits(settings.bias) && fits(settings.running_mean) && fits(settings.running_variance);
}

/// Undefined if the sum would broadcast, or change the type or the layout.
at::Tensor residual_like(const at::Tensor& x, const c10::IValue& added) {
  if (!added.isTensor()) return {};
  const at::Tensor& residual = added.toTensor();
  const bool fits = residual.sizes() == x.sizes() && residual.dtype() == x.dtype() && has_channels_last(residual);
  return fits ? residual : at::Tensor();
}

}  // namespace

std::optional<Fused> fused_batch_norm(const FusedCall& call) {
  enum Parameter { kInput, kScale, kBias, kMean, kVariance, kTraining, kMomentum, kEps };
  const at::Tensor x = call.tensor(kInput);
  const auto settings = c10::make_intrusive<Settings>();
  settings->scale = call.tensor(kScale);
  settings->bias = call.tensor(kBias);
  settings->scale_total = call.total("weight");
  settings->bias_total = call.total("bias");
  settings->running_mean = call.tensor(kMean);
  settings->running_variance = call.tensor(kVariance);
  settings->of_batch = call.arguments[kTraining].toBool();
  settings->momentum = call.arguments[kMomentum].toDouble();
  settings->eps = call.arguments[kEps].toDouble();
  if (!suits_kernels(x, *settings) || call.total("running_mean").defined() || call.total("running_var").defined()) {
    return std::nullopt;
  }

  const Pattern& pattern = call.pattern();
  const at::Tensor residual = pattern.sum ? residual_like(x, call.values[pattern.residual]) : at::Tensor();
  const std::optional<int64_t> sum = residual.defined() ? pattern.sum : std::nullopt;
  const std::optional<int64_t> relu = sum == pattern.sum ? pattern.relu : std::nullopt;
  settings->has_residual = sum.has_value();
  settings->has_relu = relu.has_value();
  settings->keeps_output = relu && (sum || !pattern.feeds_products);
  settings->wants_input_gradient = x.requires_grad();
  settings->is_rehearsal = call.method.is_rehearsal;
  return Fused{
      FusedNorm::apply(x, MaybeTensor(residual), MaybeTensor(settings->scale), MaybeTensor(settings->bias), settings),
      relu.value_or(sum.value_or(call.index)),
      fmt::format("BatchNorm{}{}", sum ? " + sum" : "", relu ? " + ReLU" : "")};
}

}  // namespace throng::exported
