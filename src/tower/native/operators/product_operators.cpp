// The layers that multiply matrices.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/core/InferenceMode.h>

#include <cmath>

#include "tower/layers/attention.hpp"
#include "tower/layers/linear.hpp"
#include "tower/native/operators/operators.hpp"

namespace throng {
namespace {

/// An entry as a matrix, [output channels, the rest], in the type that the layer multiplies in.
at::Tensor weight_matrix(const Call& call, int entry) {
  const Parameters& parameters = call.compiled.parameters;
  return as_tensor(
      parameters.part(call.product_type() == at::kFloat ? parameters.weights : parameters.narrowed, entry));
}

void bias_backward(const Call& call, const at::Tensor& gradient) {
  if (call.trains(call.layer().bias)) add_bias_gradient(as_rows(gradient), call.accumulator(call.layer().bias));
}

/// Some images of `tensor`, in the type that the layer multiplies in.
at::Tensor operand(const Call& call, const at::Tensor& tensor, Range images) {
  return tensor.slice(0, images.begin, images.end).to(call.product_type());
}

/// Concatenates compute(images) over the image groups, as a tensor of `type`. Undefined if the parts are.
template <class Compute>
at::Tensor by_groups(const Call& call, at::ScalarType type, const Compute& compute) {
  const Partition groups = image_groups(call.compiled.method, call.layer(), call.input_layer().shape, call.images());
  at::Tensor all;
  for (int64_t group = 0; group < groups.parts(); ++group) {
    const at::Tensor part = compute(groups[group]);
    if (!part.defined()) continue;
    if (groups.parts() == 1) return part.to(type);
    if (!all.defined()) {
      all = at::empty({call.images(), part.size(1), part.size(2), part.size(3)}, part.options().dtype(type));
    }
    all.slice(0, groups[group].begin, groups[group].end).copy_(part);
  }
  return all;
}

at::Tensor as_filters(const Layer& layer, const at::Tensor& weights) {
  return as_nchw(weights.view({layer.shape.channels, layer.kernel.height, layer.kernel.width, -1}));
}

/// oneDNN's strided 1 x 1 convolution writes beyond its scratch memory when the input has fewer channels than a vector
/// (LibTorch 2.10 with AVX2). So a narrow layer picks its pixels first, and convolves those with a stride of 1.
struct Stride {
  explicit Stride(const Call& call)
      : picks(call.layer().kernel.pixels() == 1 && call.input_layer().shape.channels < 32 ? call.layer().stride : 1),
        left(call.layer().stride / picks) {}

  at::Tensor picked(const at::Tensor& input) const { return as_nchw(strided(input, picks).contiguous()); }

  /// The backward pass of picked().
  at::Tensor spread(const at::Tensor& of_picked, const Shape& input) const {
    if (picks == 1) return of_picked;
    const at::Tensor all = of_picked.new_zeros({of_picked.size(0), input.height, input.width, input.channels});
    strided(all, picks).copy_(of_picked);
    return all;
  }

  int64_t picks;  ///< the stride at which pixels are picked beforehand
  int64_t left;   ///< the stride that is left to the convolution
};

at::Tensor convolve(const Call& call) {
  const Layer& layer = call.layer();
  if (const auto fast = fast_convolution(call.compiled.method, layer, call.input_layer().shape, call.images())) {
    at::Tensor output = at::empty({call.images(), layer.shape.height, layer.shape.width, layer.shape.channels},
                                  call.input().options().dtype(call.output_type()));
    fast->forward(rows_of(call.input()), call.compiled.parameters.value(layer.weight), rows_of(output));
    return output;
  }
  const Stride stride(call);
  const at::Tensor filters = as_filters(layer, weight_matrix(call, layer.weight));
  const at::Tensor bias = layer.bias == kNone ? at::Tensor() : weight_matrix(call, layer.bias).view(-1);
  return by_groups(call, call.output_type(), [&](Range images) {
    return from_nchw(at::convolution(stride.picked(operand(call, call.input(), images)), filters, bias,
                                     {stride.left, stride.left}, {layer.padding, layer.padding}, {1, 1},
                                     /*transposed=*/false, {0, 0}, layer.groups));
  });
}

/// A row for each output pixel, with the input's values that a filter meets there, in the filter's order.
at::Tensor patches_of(const Layer& layer, const at::Tensor& input) {
  const int64_t margin = layer.padding;
  return at::constant_pad_nd(input, {0, 0, margin, margin, margin, margin})
      .unfold(1, layer.kernel.height, layer.stride)
      .unfold(2, layer.kernel.width, layer.stride)
      .movedim(3, -1)
      .reshape({input.size(0) * layer.shape.pixels(), -1});
}

void convolve_backward(const Call& call, at::Tensor& gradient) {
  const Layer& layer = call.layer();
  if (const auto fast = fast_convolution(call.compiled.method, layer, call.input_layer().shape, call.images())) {
    const Parameters& parameters = call.compiled.parameters;
    at::Tensor of_input = call.input().new_empty(call.input().sizes());
    fast->backward(rows_of(call.input()), parameters.value(layer.weight), rows_of(gradient), rows_of(of_input),
                   parameters.total(layer.weight));
    return call.add_gradient(call.node().input, std::move(of_input));
  }
  const at::Tensor filters = as_filters(layer, weight_matrix(call, layer.weight));
  const Stride stride(call);
  const bool by_patches = multiplies_patches(call.compiled.method, layer, call.input_layer().shape);
  if (by_patches && call.trains(layer.weight)) {
    add_linear_weight_gradient(as_rows(gradient), patches_of(layer, operand(call, call.input(), {0, call.images()})),
                               call.accumulator(layer.weight).view({layer.shape.channels, -1}));
  }
  const bool wants_filter_gradient = call.trains(layer.weight) && !by_patches;
  bias_backward(call, gradient);
  at::Tensor of_input = by_groups(call, call.input_type(), [&](Range images) {
    const auto [of_images, of_filters, of_bias] = at::convolution_backward(
        as_nchw(operand(call, gradient, images)), stride.picked(operand(call, call.input(), images)), filters,
        std::nullopt, {stride.left, stride.left}, {layer.padding, layer.padding}, {1, 1}, /*transposed=*/false, {0, 0},
        layer.groups, {call.wants_input_gradient(), wants_filter_gradient, false});
    if (wants_filter_gradient) as_filters(layer, call.accumulator(layer.weight)).add_(of_filters);
    return call.wants_input_gradient() ? stride.spread(from_nchw(of_images), call.input_layer().shape) : at::Tensor();
  });
  if (of_input.defined()) call.add_gradient(call.node().input, std::move(of_input));
}

/// Rows with the axes of those images' activations in `like`.
at::Tensor with_images(const at::Tensor& rows, const at::Tensor& like) {
  return rows.view({-1, like.size(1), like.size(2), rows.size(1)});
}

at::Tensor linear(const Call& call) {
  const Layer& layer = call.layer();
  const at::Tensor weights = weight_matrix(call, layer.weight);
  const at::Tensor bias = layer.bias == kNone ? at::Tensor() : weight_matrix(call, layer.bias).view(-1);
  return by_groups(call, call.output_type(), [&](Range images) {
    return with_images(linear_output(as_rows(operand(call, call.input(), images)), weights, bias), call.input());
  });
}

void linear_backward(const Call& call, at::Tensor& gradient) {
  const int entry = call.layer().weight;
  const at::Tensor weights = weight_matrix(call, entry);
  bias_backward(call, gradient);
  const auto input_gradient = [&](Range images) {
    const at::Tensor x = as_rows(operand(call, call.input(), images));
    const at::Tensor dy = as_rows(operand(call, gradient, images));
    if (call.trains(entry)) add_linear_weight_gradient(dy, x, call.accumulator(entry).view_as(weights));
    return with_images(linear_input_gradient(dy, weights), call.input());
  };
  call.add_gradient(call.node().input, by_groups(call, call.input_type(), input_gradient));
}

/// A view of [images, tokens, 1, heads x d] as [images, heads, tokens, d].
at::Tensor by_heads(const at::Tensor& tokens, int64_t heads) {
  return tokens.view({tokens.size(0), tokens.size(1), heads, -1}).transpose(1, 2);
}

/// The same of each third of [images, tokens, 1, 3 x heads x d].
AttentionInputs thirds(const at::Tensor& qkv, int64_t heads) {
  const std::vector<at::Tensor> parts = qkv.view({qkv.size(0), qkv.size(1), 3, heads, -1}).unbind(2);
  return {parts[0].transpose(1, 2), parts[1].transpose(1, 2), parts[2].transpose(1, 2)};
}

/// From [images, tokens, 1, 3 x heads x d] to [images, tokens, 1, heads x d].
at::Tensor attention(const at::Tensor& qkv, int64_t heads) {
  const auto [queries, keys, values] = thirds(qkv, heads);
  const at::Tensor output = at::scaled_dot_product_attention(queries, keys, values);
  return output.transpose(1, 2).contiguous().view({qkv.size(0), qkv.size(1), 1, -1});
}

at::Tensor attend(const Call& call) {
  return by_groups(call, call.output_type(),
                   [&](Range images) { return attention(operand(call, call.input(), images), call.layer().groups); });
}

/// Only autograd knows which backward kernel goes with the forward kernel that ATen chose. So the forward pass runs
/// again under autograd, which also means that nothing but the input is kept between the passes.
void attend_backward(const Call& call, at::Tensor& gradient) {
  const auto input_gradient = [&](Range images) {
    const at::Tensor x = operand(call, call.input(), images);
    const at::Tensor dy = operand(call, gradient, images);
    const c10::InferenceMode with_autograd(false);
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);  // only this thread's launches are captured
    // Autograd refuses tensors that were made in inference mode, so it gets new ones over the same memory.
    const at::Tensor leaf = as_tensor(as_buffer(x)).view(x.sizes()).requires_grad_();
    attention(leaf, call.layer().groups).backward(as_tensor(as_buffer(dy)).view(dy.sizes()));
    return leaf.grad();
  };
  call.add_gradient(call.node().input, by_groups(call, call.input_type(), input_gradient));
}

double attention_scale(const Layer& layer) {
  return std::sqrt(static_cast<double>(layer.groups) / layer.shape.channels);
}

at::Tensor attend_fast(const Call& call) {
  const Layer& layer = call.layer();
  return by_groups(call, call.output_type(), [&](Range images) {
    const at::Tensor x = operand(call, call.input(), images);
    const at::Tensor output = x.new_empty({x.size(0), x.size(1), 1, layer.shape.channels});
    fast_attention(thirds(x, layer.groups), attention_scale(layer), by_heads(output, layer.groups));
    return output;
  });
}

void attend_fast_backward(const Call& call, at::Tensor& gradient) {
  const Layer& layer = call.layer();
  const auto input_gradient = [&](Range images) {
    const at::Tensor x = operand(call, call.input(), images);
    const at::Tensor dy = operand(call, gradient, images);
    const at::Tensor of_input = x.new_empty(x.sizes());
    fast_attention_backward(thirds(x, layer.groups), attention_scale(layer), by_heads(dy, layer.groups),
                            thirds(of_input, layer.groups));
    return of_input;
  };
  call.add_gradient(call.node().input, by_groups(call, call.input_type(), input_gradient));
}

}  // namespace

const Operator kConvolutionOperator{convolve, convolve_backward};
const Operator kLinearOperator{linear, linear_backward};
const Operator kAttentionOperator{attend, attend_backward};
const Operator kFastAttentionOperator{attend_fast, attend_fast_backward};

}  // namespace throng
