// Linear layers, convolutions and attention, by the methods that the native tower has for them.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>

#include "device/convolution.hpp"
#include "tower/exported/fused.hpp"
#include "tower/layers/attention.hpp"
#include "tower/layers/linear.hpp"

namespace throng::exported {
namespace {

using torch::autograd::AutogradContext;
using MaybeTensor = std::optional<at::Tensor>;

/// Where a layer's gradients are added up. They are not among a function's tensors, so autograd does not watch them.
struct Totals {
  at::Tensor weight;  ///< undefined unless it trains, as is the bias
  at::Tensor bias;
};

/// A matrix with a column for each index of `axis`. It is a view if that axis is the innermost in memory.
at::Tensor as_matrix(const at::Tensor& tensor, int64_t axis) {
  return tensor.movedim(axis, -1).contiguous().view({-1, tensor.size(axis)});
}

/// The way back, to `sizes` but for that axis. Autograd must not know it for a view, or no node could write to it.
at::Tensor from_matrix(const at::Tensor& matrix, std::vector<int64_t> sizes, int64_t axis) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  sizes.erase(sizes.begin() + axis);
  sizes.push_back(matrix.size(1));
  return matrix.view(sizes).movedim(-1, axis);
}

/// A linear layer over one axis of its input.
struct Linear : torch::autograd::Function<Linear> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const MaybeTensor& bias, int64_t axis, const Totals& totals) {
    context->save_for_backward({totals.weight.defined() ? x : at::Tensor(), x.requires_grad() ? weight : at::Tensor()});
    context->saved_data["axis"] = axis;
    context->saved_data["weight total"] = totals.weight;
    context->saved_data["bias total"] = totals.bias;
    const at::Tensor output = linear_output(as_matrix(x, axis), weight.flatten(1), bias.value_or(at::Tensor()));
    return from_matrix(output, x.sizes().vec(), axis);
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const int64_t axis = context->saved_data["axis"].toInt();
    const Totals totals{context->saved_data["weight total"].toTensor(), context->saved_data["bias total"].toTensor()};
    const at::Tensor gradient = as_matrix(gradients.front(), axis);
    if (totals.bias.defined()) add_bias_gradient(gradient, totals.bias);
    if (totals.weight.defined()) {
      add_linear_weight_gradient(gradient, as_matrix(saved[0], axis), totals.weight.flatten(1));
    }
    Tensors found(5);
    if (saved[1].defined()) {
      found[0] =
          from_matrix(linear_input_gradient(gradient, saved[1].flatten(1)), gradients.front().sizes().vec(), axis);
    }
    return found;
  }
};

/// The weight is [out, in], maybe with further axes of 1.
std::optional<Fused> linear_over(const FusedCall& call, const at::Tensor& x, int64_t axis, const char* name) {
  enum Parameter { kInput, kWeight, kBias };
  const at::Tensor weight = call.tensor(kWeight);
  const at::Tensor bias = call.tensor(kBias);
  const bool fits =
      weight.is_contiguous() && weight.size(1) == x.size(axis) && weight.dtype() == x.dtype() &&
      (!bias.defined() || (bias.dim() == 1 && bias.size(0) == weight.size(0) && bias.dtype() == x.dtype()));
  if (!fits || (call.method.widens_products && x.scalar_type() != at::kFloat)) return std::nullopt;
  const at::Tensor input =
      axis == x.dim() - 1 ? x.contiguous() : x;  // so that the backward pass need not copy it again
  return Fused{Linear::apply(input, weight, MaybeTensor(bias), axis, Totals{call.total("weight"), call.total("bias")}),
               call.index, name};
}

/// [out, kernel x kernel x in] of channels-last filters. Empty for an undefined tensor.
Buffer filters_in(const at::Tensor& filters) {
  return filters.defined() ? as_buffer(filters.movedim(1, -1)) : Buffer{};
}

struct Convolver : torch::CustomClassHolder {
  ConvolutionShape shape{};
  std::unique_ptr<FastConvolution> method;
  Totals totals;
};

struct Convolution : torch::autograd::Function<Convolution> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& filters,
                            const MaybeTensor& bias, const c10::intrusive_ptr<Convolver>& convolver) {
    context->save_for_backward({x, filters});
    context->saved_data["convolver"] = c10::IValue::make_capsule(convolver);
    const ConvolutionShape& shape = convolver->shape;
    const auto side = [&](int64_t of_input) {
      return (of_input + 2 * shape.padding - shape.kernel) / shape.stride + 1;
    };
    const at::Tensor output = at::empty({shape.images, shape.out_channels, side(shape.height), side(shape.width)},
                                        x.options(), at::MemoryFormat::ChannelsLast);
    convolver->method->forward(pixels_in(x), filters_in(filters), pixels_in(output));
    if (bias && bias->defined()) as_matrix(output, 1).add_(*bias);
    return output;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const auto convolver = c10::static_intrusive_pointer_cast<Convolver>(context->saved_data["convolver"].toCapsule());
    const Tensors saved = context->get_saved_variables();
    const Totals& totals = convolver->totals;
    const at::Tensor gradient = as_matrix(gradients.front(), 1);
    const at::Tensor of_input = at::empty_like(saved[0]);
    if (totals.bias.defined()) add_bias_gradient(gradient, totals.bias);
    convolver->method->backward(pixels_in(saved[0]), filters_in(saved[1]), as_buffer(gradient), pixels_in(of_input),
                                filters_in(totals.weight));
    return {of_input, {}, {}, {}};
  }
};

bool suits_convolution(const at::Tensor& tensor) {
  return has_floats(tensor) && tensor.dim() == 4 && has_channels_last(tensor);
}

/// The one size that a stride, a padding or a dilation has along both axes, or else -1.
int64_t common_size(const c10::IValue& argument) {
  const std::vector<int64_t> sizes = argument.toIntVector();
  return (sizes.size() == 1 || sizes.size() == 2) && sizes.front() == sizes.back() ? sizes.front() : -1;
}

/// Each token's heads lie together, as the layers on both sides of attention want them.
at::Tensor by_tokens_like(const at::Tensor& heads) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  return heads.new_empty({heads.size(0), heads.size(2), heads.size(1), heads.size(3)}).transpose(1, 2);
}

struct Attention : torch::autograd::Function<Attention> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& queries, const at::Tensor& keys,
                            const at::Tensor& values, double scale) {
    context->save_for_backward({queries, keys, values});
    context->saved_data["scale"] = scale;
    const at::Tensor output = by_tokens_like(queries);
    fast_attention({queries, keys, values}, scale, output);
    return output;
  }

  static Tensors backward(AutogradContext* context, const Tensors& gradients) {
    const Tensors saved = context->get_saved_variables();
    const AttentionInputs of_inputs{by_tokens_like(saved[0]), by_tokens_like(saved[1]), by_tokens_like(saved[2])};
    fast_attention_backward({saved[0], saved[1], saved[2]}, context->saved_data["scale"].toDouble(), gradients.front(),
                            of_inputs);
    return {of_inputs.queries, of_inputs.keys, of_inputs.values, {}};
  }
};

DType type_of(const at::Tensor& tensor, const Method& method) {
  return tensor.scalar_type() == at::kFloat ? DType::kFloat32 : method.type;
}

}  // namespace

std::optional<Fused> fused_linear(const FusedCall& call) {
  enum Parameter { kInput, kWeight };
  const at::Tensor x = call.tensor(kInput);
  if (!has_floats(x) || x.dim() < 2 || !has_floats(call.tensor(kWeight)) || call.tensor(kWeight).dim() != 2) {
    return std::nullopt;
  }
  return linear_over(call, x, x.dim() - 1, "linear");
}

std::optional<Fused> fused_convolution(const FusedCall& call) {
  enum Parameter { kInput, kWeight, kBias, kStride, kPadding, kDilation, kGroups };
  const at::Tensor x = call.tensor(kInput);
  const at::Tensor filters = call.uncast("weight");
  // On a GPU, cuDNN finds the best method by itself.
  if (call.method.space != Space::kHost || call.method.is_rehearsal) return std::nullopt;
  if (!suits_convolution(x) || !suits_convolution(filters)) return std::nullopt;
  const ConvolutionShape shape{.images = x.size(0),
                               .height = x.size(2),
                               .width = x.size(3),
                               .in_channels = x.size(1),
                               .out_channels = filters.size(0),
                               .kernel = filters.size(2),
                               .stride = common_size(call.arguments[kStride]),
                               .padding = common_size(call.arguments[kPadding]),
                               .groups = call.arguments[kGroups].toInt()};
  const bool is_plain = filters.size(3) == shape.kernel && common_size(call.arguments[kDilation]) == 1 &&
                        shape.stride > 0 && shape.padding >= 0 && shape.padding <= shape.kernel / 2 &&
                        std::min(shape.height, shape.width) + 2 * shape.padding >= shape.kernel &&
                        shape.in_channels % filters.size(1) == 0 &&
                        shape.groups == shape.in_channels / filters.size(1) && shape.out_channels % shape.groups == 0;
  if (!is_plain) return std::nullopt;
  if (shape.kernel == 1 && shape.stride == 1 && shape.groups == 1) return linear_over(call, x, 1, "1 x 1 convolution");

  const at::Tensor bias = call.tensor(kBias);
  const bool fits = filters.scalar_type() == at::kFloat && call.tensor(kWeight).dtype() == x.dtype() &&
                    (!bias.defined() || (bias.dim() == 1 && bias.size(0) == shape.out_channels));
  if (!fits) return std::nullopt;
  const auto convolver = c10::make_intrusive<Convolver>();
  const DType type = type_of(x, call.method);
  convolver->method = fast_convolution(shape, Space::kHost, {type, stock_product_type(call.method, type)});
  if (!convolver->method) return std::nullopt;
  convolver->shape = shape;
  convolver->totals = {call.total("weight"), call.total("bias")};
  return Fused{Convolution::apply(x, filters, MaybeTensor(bias), convolver), call.index,
               fmt::format("{0} x {0} convolution", shape.kernel)};
}

std::optional<Fused> fused_attention(const FusedCall& call) {
  enum Parameter { kQueries, kKeys, kValues, kMask, kDropout, kIsCausal, kScale };
  const at::Tensor queries = call.tensor(kQueries);
  if (call.method.is_rehearsal || !has_floats(queries) || queries.dim() != 4) return std::nullopt;
  for (const at::Tensor& other : {call.tensor(kKeys), call.tensor(kValues)}) {
    if (!has_floats(other) || other.sizes() != queries.sizes() || other.dtype() != queries.dtype()) return std::nullopt;
  }
  const AttentionShape shape{queries.size(0), queries.size(1), queries.size(2), queries.size(3)};
  if (call.tensor(kMask).defined() || call.arguments[kIsCausal].toBool() ||
      !takes_fast_attention(call.method, shape, type_of(queries, call.method))) {
    return std::nullopt;
  }
  const double scale = call.arguments[kScale].toOptional<double>().value_or(1 / std::sqrt(shape.width));
  return Fused{Attention::apply(queries, call.tensor(kKeys), call.tensor(kValues), scale), call.index, "attention"};
}

}  // namespace throng::exported
