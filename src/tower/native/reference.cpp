#include "tower/native/reference.hpp"

#include <ATen/ops/conv2d.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/max_pool2d.h>

#include <algorithm>
#include <numeric>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/random.hpp"
#include "device/aten.hpp"

namespace throng {
namespace {

template <class T>
at::Tensor as_doubles(const std::vector<T>& values) {
  return as_tensor(host_buffer(values)).view(-1).to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

template <class T>
std::vector<T> values_of(const at::Tensor& tensor) {
  std::vector<T> values(tensor.numel());
  as_tensor(host_buffer(values)).view(tensor.sizes()).copy_(tensor.detach());
  return values;
}

/// A value for each channel, shaped to broadcast over `x`.
at::Tensor by_channel(const at::Tensor& values, const at::Tensor& x) {
  return x.dim() == 4 ? values.view({-1, 1, 1}) : values;
}

/// [all other dimensions, channels]
at::Tensor by_rows(const at::Tensor& x) { return (x.dim() == 4 ? x.movedim(1, -1) : x).flatten(0, -2); }

/// One pass. Maps are [images, channels, height, width], tokens [images, tokens, channels], vectors [images, channels].
class PlainPass {
 public:
  enum class Mode { kEvaluation, kTraining, kMovingOffKinks };

  PlainPass(const Network& network, const ReferenceInputs& inputs, Mode mode)
      : network_(network), inputs_(inputs), mode_(mode), drops_(inputs.seed, "backbone drops", inputs.step) {
    for (size_t index = 0; index < network.entries.size(); ++index) {
      const Entry& entry = network.entries[index];
      at::Tensor& value = entries.emplace_back();
      if (entry.role == Entry::Role::kCounter) continue;
      value = as_doubles(inputs.weights.values.at(index)).view(entry.shape);
      value.requires_grad_(mode == Mode::kTraining && entry.role == Entry::Role::kTrained);
    }
    for (const Layer& layer : network.layers) {
      outputs_.push_back(layer.kind == LayerKind::kInput ? image() : output_of(layer, outputs_[layer.input]));
      beat();
    }
  }

  const at::Tensor& embeddings() const { return outputs_.back(); }

  std::vector<at::Tensor> entries;  ///< outside evaluation, the statistics become those of the images

 private:
  bool is_training() const { return mode_ != Mode::kEvaluation; }
  at::Tensor entry(int index) const { return index == kNone ? at::Tensor() : entries[index]; }

  at::Tensor output_of(const Layer& layer, const at::Tensor& x) {
    switch (layer.kind) {
      case LayerKind::kConvolution:
        return at::conv2d(x, entry(layer.weight), entry(layer.bias), layer.stride, layer.padding, 1, layer.groups);
      case LayerKind::kBatchNorm:
        return batch_norm(layer, x);
      case LayerKind::kPRelu:
        return off_kinks(layer, x).prelu(entry(layer.weight));
      case LayerKind::kRelu:
        return off_kinks(layer, x).relu();
      case LayerKind::kRelu6:
        return off_kinks(layer, x).clamp(0, 6);
      case LayerKind::kAdd:
        return x.add(outputs_[layer.other]);
      case LayerKind::kMaxPool:
        return at::max_pool2d(x, {layer.kernel.height, layer.kernel.width}, layer.stride, layer.padding);
      case LayerKind::kAveragePool:
        return x.mean({2, 3});
      case LayerKind::kFlatten:
        return x.flatten(1);
      case LayerKind::kLinear:
        return at::linear(x, entry(layer.weight), entry(layer.bias));
      case LayerKind::kTokens:
        return x.flatten(2).transpose(1, 2).add(entry(layer.weight));
      case LayerKind::kLayerNorm:
        return layer_norm(layer, x);
      case LayerKind::kAttention:
        return attention(layer, x);
      case LayerKind::kDropout:
      case LayerKind::kDropPath:
        return is_training() ? drop(layer, x) : x;
      case LayerKind::kMaskTokens:
        return is_training() ? mask_tokens(layer, x) : x;
      case LayerKind::kRestoreTokens:
        return kept_tokens_.defined() ? restore_tokens(layer, x) : x;
      case LayerKind::kInput:
        break;
    }
    throw Error("only a network's first layer may be its input.");
  }

  at::Tensor image() const {
    const auto [height, width] = network_.framing.size;
    at::Tensor x = as_doubles(inputs_.pixels).view({-1, height, width, 3}).movedim(-1, 1).div(255).contiguous();
    if (network_.settings.bgr) x = x.flip(1);
    for (int channel = 0; channel < 3; ++channel) {
      x.select(1, channel).sub_(network_.mean.at(channel)).div_(network_.deviation.at(channel));
    }
    return x;
  }

  at::Tensor batch_norm(const Layer& layer, const at::Tensor& x) {
    at::Tensor mean = entries[layer.mean];
    at::Tensor variance = entries[layer.variance];
    if (is_training()) {
      const at::Tensor rows = by_rows(x);
      mean = rows.mean(0);
      variance = rows.sub(mean).square().mean(0);
      const auto count = static_cast<double>(rows.size(0));
      entries[layer.mean] = mean;
      entries[layer.variance] = variance.mul(count / (count - 1));
    }
    at::Tensor y = x.sub(by_channel(mean, x)).div(by_channel(variance.add(layer.eps).sqrt(), x));
    if (layer.weight == kNone) return y;
    return y.mul(by_channel(entry(layer.weight), x)).add(by_channel(entry(layer.bias), x));
  }

  at::Tensor layer_norm(const Layer& layer, const at::Tensor& x) const {
    const at::Tensor centred = x.sub(x.mean(-1, /*keepdim=*/true));
    const at::Tensor variance = centred.square().mean(-1, /*keepdim=*/true);
    return centred.div(variance.add(layer.eps).sqrt()).mul(entry(layer.weight)).add(entry(layer.bias));
  }

  static at::Tensor attention(const Layer& layer, const at::Tensor& x) {
    // [3, images, heads, tokens, d]
    const at::Tensor qkv = x.view({x.size(0), x.size(1), 3, layer.groups, -1}).permute({2, 0, 3, 1, 4});
    const at::Tensor scores = qkv[0].matmul(qkv[1].transpose(2, 3)).div(std::sqrt(qkv.size(4)));
    return scores.softmax(-1).matmul(qkv[2]).transpose(1, 2).flatten(2);
  }

  /// An image's random numbers are indexed as its values lie on the device: with the channels last.
  at::Tensor drop(const Layer& layer, const at::Tensor& x) const {
    const int64_t each = x.numel() / inputs_.images;
    std::vector<double> factors(x.numel());
    for (int64_t i = 0; i < x.numel(); ++i) {
      const Random random = drops_.fork(std::ssize(outputs_)).fork(inputs_.first_image + i / each);
      const float draw = random.uniform(layer.kind == LayerKind::kDropout ? i % each : 0);
      factors[i] = draw < static_cast<float>(layer.rate) ? 0 : 1 / (1 - layer.rate);
    }
    const at::Tensor flat = as_doubles(factors);
    return x.mul(x.dim() == 4 ? flat.view(x.movedim(1, -1).sizes()).movedim(-1, 1) : flat.view(x.sizes()));
  }

  /// Each image keeps the tokens that draw the lowest numbers.
  at::Tensor mask_tokens(const Layer& layer, const at::Tensor& x) {
    std::vector<int64_t> kept;
    for (int64_t image = 0; image < inputs_.images; ++image) {
      const Random random = drops_.fork(0).fork(inputs_.first_image + image);
      std::vector<int64_t> tokens(x.size(1));
      std::iota(tokens.begin(), tokens.end(), 0);
      std::ranges::sort(tokens, {}, [&](int64_t token) { return random.bits(token); });
      kept.insert(kept.end(), tokens.begin(), tokens.begin() + layer.training_pixels);
    }
    kept_tokens_ = as_tensor(host_buffer(kept, layer.training_pixels)).unsqueeze(2).repeat({1, 1, x.size(2)});
    return x.gather(1, kept_tokens_);
  }

  at::Tensor restore_tokens(const Layer& layer, const at::Tensor& x) const {
    return entry(layer.weight).repeat({inputs_.images, layer.shape.pixels(), 1}).scatter(1, kept_tokens_, x);
  }

  /// Tries some shifts of each channel, and keeps the one that leaves the widest gap around the kinks.
  at::Tensor off_kinks(const Layer& activation, const at::Tensor& x) {
    if (mode_ != Mode::kMovingOffKinks) return x;
    const Layer* biased = &network_.layers[activation.input];
    if (biased->kind == LayerKind::kAdd) biased = &network_.layers[biased->input];
    require(biased->bias != kNone, "a layer with a bias must come before every kink");
    const at::Tensor shifts = at::linspace(-0.05, 0.05, 8, x.options());
    const at::Tensor shifted = by_rows(x).add(shifts.view({-1, 1, 1}));  // [shifts, rows, channels]
    at::Tensor gaps = shifted.abs();
    if (activation.kind == LayerKind::kRelu6) gaps = gaps.minimum(shifted.sub(6).abs());
    const at::Tensor best = shifts.index_select(0, gaps.amin(1).argmax(0));
    entries[biased->bias].add_(best);
    return x.add(by_channel(best, x));
  }

  const Network& network_;
  const ReferenceInputs& inputs_;
  Mode mode_;
  Random drops_;
  std::vector<at::Tensor> outputs_;  ///< of the layers so far
  at::Tensor kept_tokens_;           ///< [images, kept, channels] int64; undefined until tokens are masked
};

}  // namespace

PassResults reference_pass(const Network& network, const ReferenceInputs& inputs) {
  const PlainPass training(network, inputs, PlainPass::Mode::kTraining);
  training.embeddings().backward(as_doubles(inputs.output_gradient).view_as(training.embeddings()));
  PassResults results{values_of<double>(PlainPass(network, inputs, PlainPass::Mode::kEvaluation).embeddings()),
                      values_of<double>(training.embeddings())};
  for (size_t index = 0; index < network.entries.size(); ++index) {
    std::vector<double>& total = results.totals.emplace_back();
    const Entry::Role role = network.entries[index].role;
    if (role == Entry::Role::kTrained) total = values_of<double>(training.entries[index].grad());
    if (role == Entry::Role::kStatistic) total = values_of<double>(training.entries[index]);
  }
  return results;
}

void move_off_kinks(const Network& network, ReferenceInputs& inputs) {
  const PlainPass pass(network, inputs, PlainPass::Mode::kMovingOffKinks);
  for (const Layer& layer : network.layers) {
    if (layer.bias != kNone) inputs.weights.values[layer.bias] = values_of<float>(pass.entries[layer.bias]);
  }
}

}  // namespace throng
