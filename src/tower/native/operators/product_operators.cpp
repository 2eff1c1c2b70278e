// The layers that multiply matrices.
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/empty.h>

#include <cmath>

#include "tower/native/operators/operators.hpp"

namespace throng {
namespace {

/// An entry in the products' type, with the entry's rows.
at::Tensor factor(const Call& call, int entry) {
  const Parameters& parameters = call.compiled.parameters;
  return as_tensor(
      parameters.part(call.product_type() == at::kFloat ? parameters.weights : parameters.narrowed, entry));
}

void add_bias_gradient(const Call& call, const at::Tensor& gradient) {
  if (call.layer().bias != kNone) call.total(call.layer().bias).add_(as_rows(gradient).sum({0}, false, at::kFloat));
}

/// The images that go through a product together.
std::vector<Range> groups_of_images(const Call& call) {
  const int64_t images = call.input().size(0);
  if (call.product_type() == call.output_type()) return {{0, images}};
  const Partition parts(images, ceil_div(images, images_widened_together(call.layer(), call.input_layer().shape)));
  std::vector<Range> groups(parts.parts());
  for (int64_t part = 0; part < parts.parts(); ++part) groups[part] = parts[part];
  return groups;
}

at::Tensor operand(const Call& call, const at::Tensor& tensor, Range images) {
  return tensor.slice(0, images.begin, images.end).to(call.product_type());
}

/// Joins what `compute` gives for each group of images into one tensor of `type`, unless that is undefined.
template <class Compute>
at::Tensor by_groups(const Call& call, at::ScalarType type, const Compute& compute) {
  const std::vector<Range> groups = groups_of_images(call);
  at::Tensor all;
  for (const Range images : groups) {
    const at::Tensor part = compute(images);
    if (!part.defined()) continue;
    if (groups.size() == 1) return part.to(type);
    if (!all.defined()) {
      all = at::empty({groups.back().end, part.size(1), part.size(2), part.size(3)}, part.options().dtype(type));
    }
    all.slice(0, images.begin, images.end).copy_(part);
  }
  return all;
}

at::Tensor as_filters(const Layer& layer, const at::Tensor& weights) {
  return as_planes(weights.view({layer.shape.channels, layer.kernel, layer.kernel, -1}));
}

/// oneDNN's strided 1 x 1 convolution writes beyond its scratch memory when the input has fewer channels than a vector
/// (LibTorch 2.10 with AVX2). So a narrow layer picks its pixels first, and convolves those with a stride of 1.
struct Stride {
  explicit Stride(const Call& call)
      : picks(call.layer().kernel == 1 && call.input_layer().shape.channels < 32 ? call.layer().stride : 1),
        left(call.layer().stride / picks) {}

  at::Tensor picked(const at::Tensor& input) const { return as_planes(strided(input, picks).contiguous()); }

  at::Tensor spread(const at::Tensor& of_picked, const Shape& input) const {
    if (picks == 1) return of_picked;
    const at::Tensor all = of_picked.new_zeros({of_picked.size(0), input.height, input.width, input.channels});
    strided(all, picks).copy_(of_picked);
    return all;
  }

  int64_t picks;
  int64_t left;
};

at::Tensor convolve(const Call& call) {
  const Layer& layer = call.layer();
  const Stride stride(call);
  const at::Tensor filters = as_filters(layer, factor(call, layer.weight));
  const at::Tensor bias = layer.bias == kNone ? at::Tensor() : factor(call, layer.bias).view(-1);
  return by_groups(call, call.output_type(), [&](Range images) {
    return from_planes(at::convolution(stride.picked(operand(call, call.input(), images)), filters, bias,
                                       {stride.left, stride.left}, {layer.padding, layer.padding}, {1, 1},
                                       /*transposed=*/false, {0, 0}, layer.groups));
  });
}

void convolve_backward(const Call& call, at::Tensor& gradient) {
  const Layer& layer = call.layer();
  const at::Tensor filters = as_filters(layer, factor(call, layer.weight));
  const Stride stride(call);
  const at::Tensor total = as_filters(layer, call.total(layer.weight));
  add_bias_gradient(call, gradient);
  at::Tensor of_input = by_groups(call, call.input_type(), [&](Range images) {
    const auto [of_images, of_filters, of_bias] = at::convolution_backward(
        as_planes(operand(call, gradient, images)), stride.picked(operand(call, call.input(), images)), filters,
        std::nullopt, {stride.left, stride.left}, {layer.padding, layer.padding}, {1, 1}, /*transposed=*/false, {0, 0},
        layer.groups, {call.wants_input_gradient(), true, false});
    total.add_(of_filters);
    return call.wants_input_gradient() ? stride.spread(from_planes(of_images), call.input_layer().shape) : at::Tensor();
  });
  if (of_input.defined()) call.give(call.node().input, std::move(of_input));
}

at::Tensor with_images(const at::Tensor& rows, Range images) { return rows.view({images.size(), -1, 1, rows.size(1)}); }

at::Tensor project(const Call& call) {
  const Layer& layer = call.layer();
  const at::Tensor weights = factor(call, layer.weight).t();
  return by_groups(call, call.output_type(), [&](Range images) {
    const at::Tensor x = as_rows(operand(call, call.input(), images));
    return with_images(layer.bias == kNone ? x.mm(weights) : at::addmm(factor(call, layer.bias).view(-1), x, weights),
                       images);
  });
}

void project_backward(const Call& call, at::Tensor& gradient) {
  const at::Tensor weights = factor(call, call.layer().weight);
  const at::Tensor total = call.total(call.layer().weight).view_as(weights);
  add_bias_gradient(call, gradient);
  call.give(call.node().input, by_groups(call, call.input_type(), [&](Range images) {
              const at::Tensor x = as_rows(operand(call, call.input(), images));
              const at::Tensor dy = as_rows(operand(call, gradient, images));
              if (x.scalar_type() == at::kFloat) {
                total.addmm_(dy.t(), x);  // in place: the last layer's weights can be half of the network's
              } else {
                total.add_(dy.t().mm(x));
              }
              return with_images(dy.mm(weights), images);
            }));
}

/// Some images' queries, keys and values, each (images x heads, tokens, d), and the attention that they give.
struct Heads {
  Heads(const Call& call, Range images) : count(call.layer().groups) {
    const at::Tensor all = split(operand(call, call.input(), images), 3);
    scale = 1 / std::sqrt(all.size(-1));
    queries = all[0];
    keys = all[1];
    values = all[2];
    attention = at::_softmax(queries.bmm(keys.mT()).to(at::kFloat).mul_(scale), -1, false);
  }

  /// From (images, tokens, 1, parts x heads x d) to (parts, images x heads, tokens, d).
  at::Tensor split(const at::Tensor& tensor, int64_t parts) const {
    return tensor.view({tensor.size(0), tensor.size(1), parts, count, -1}).permute({2, 0, 3, 1, 4}).flatten(1, 2);
  }

  /// The reverse.
  at::Tensor join(const std::vector<at::Tensor>& parts) const {
    const int64_t images = queries.size(0) / count;
    const at::Tensor all =
        at::empty({images, queries.size(1), std::ssize(parts), count, queries.size(2)}, queries.options());
    for (int64_t part = 0; part < std::ssize(parts); ++part) {
      all.select(2, part).transpose(1, 2).copy_(parts[part].unflatten(0, {images, count}));
    }
    return all.view({images, queries.size(1), 1, -1});
  }

  int64_t count;
  double scale;
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
  at::Tensor attention;  ///< fp32
};

at::Tensor attend(const Call& call) {
  return by_groups(call, call.output_type(), [&](Range images) {
    const Heads heads(call, images);
    return heads.join({heads.attention.to(call.product_type()).bmm(heads.values)});
  });
}

/// The attention is computed again: kept, it would be a ViT's largest activation.
void attend_backward(const Call& call, at::Tensor& gradient) {
  call.give(call.node().input, by_groups(call, call.input_type(), [&](Range images) {
              const Heads heads(call, images);
              const at::Tensor dy = heads.split(operand(call, gradient, images), 1)[0];
              const at::Tensor of_scores =
                  at::_softmax_backward_data(dy.bmm(heads.values.mT()).to(at::kFloat), heads.attention, -1, at::kFloat)
                      .mul_(heads.scale)
                      .to(call.product_type());
              return heads.join({of_scores.bmm(heads.keys), of_scores.mT().bmm(heads.queries),
                                 heads.attention.to(call.product_type()).mT().bmm(dy)});
            }));
}

}  // namespace

const Operator kConvolutionOperator{convolve, convolve_backward};
const Operator kLinearOperator{project, project_backward};
const Operator kAttentionOperator{attend, attend_backward};

}  // namespace throng
