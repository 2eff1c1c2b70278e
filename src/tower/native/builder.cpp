#include "tower/native/builder.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace throng {
namespace {

constexpr Initial kOne{.value = 1};
constexpr Initial kToken{Initial::Kind::kNormal, 0.02};

void reshape(Layer& layer, Shape shape) {
  layer.shape = shape;
  layer.training_pixels = shape.pixels();
}

}  // namespace

NetworkBuilder::NetworkBuilder(const BackboneSettings& settings, ImageSize input_size, WeightRule convolutions,
                               WeightRule linears)
    : network_{.settings = settings, .framing = {input_size}}, convolutions_(convolutions), linears_(linears) {
  Layer image{.ends_block = true};
  reshape(image, {input_size.height, input_size.width, 3});
  append(image);
}

Layer NetworkBuilder::after(int x, LayerKind kind) const {
  const Layer& from = network_.layers.at(x);
  return {.kind = kind, .input = x, .shape = from.shape, .training_pixels = from.training_pixels, .fp32 = from.fp32};
}

Layer NetworkBuilder::windowed(int x, LayerKind kind, const KernelWindow& window) const {
  Layer layer = after(x, kind);
  const Shape input = layer.shape;
  layer.kernel = window.spans_map ? ImageSize{input.height, input.width} : ImageSize::square(window.kernel);
  layer.stride = window.stride;
  layer.groups = window.groups;
  layer.padding = window.padding.value_or(window.kernel / 2);
  const auto places = [&](int64_t length, int64_t kernel) {
    return (length + 2 * layer.padding - kernel) / layer.stride + 1;
  };
  reshape(layer, {places(input.height, layer.kernel.height), places(input.width, layer.kernel.width), input.channels});
  return layer;
}

int NetworkBuilder::append(const Layer& layer) {
  network_.layers.push_back(layer);
  return static_cast<int>(network_.layers.size()) - 1;
}

int NetworkBuilder::declare(Entry entry) {
  entry.order_of_use = std::ssize(network_.entries);
  network_.entries.push_back(std::move(entry));
  sections_.push_back(section_);
  return static_cast<int>(sections_.size()) - 1;
}

void NetworkBuilder::declare_weights(Layer& layer, Entry weight, const WeightRule& rule, Bias bias) {
  Entry offset{.name = weight.name + ".bias", .shape = {weight.rows()}};
  weight.name += ".weight";
  if (rule.kind == WeightRule::Kind::kPyTorch) {
    const int64_t fan_in = weight.size() / weight.rows();
    offset.initial = weight.initial = {Initial::Kind::kUniform, 1 / std::sqrt(fan_in)};
  } else {
    const int64_t fan_out = weight.size() / weight.shape[1];
    const bool kaiming = rule.kind == WeightRule::Kind::kKaiming;
    weight.initial = {Initial::Kind::kNormal, kaiming ? std::sqrt(2.0 / fan_out) : rule.deviation};
  }
  layer.weight = declare(std::move(weight));
  if (bias == Bias::kWith) layer.bias = declare(std::move(offset));
}

int NetworkBuilder::convolution(int x, const std::string& name, int64_t channels, const KernelWindow& window,
                                Bias bias) {
  Layer layer = windowed(x, LayerKind::kConvolution, window);
  layer.shape.channels = channels;
  const auto [height, width] = layer.kernel;
  declare_weights(
      layer,
      {.name = name, .shape = {channels, shape(x).channels / window.groups, height, width}, .pixels = height * width},
      convolutions_, bias);
  return append(layer);
}

int NetworkBuilder::linear(int x, const std::string& name, int64_t channels, Bias bias) {
  Layer layer = after(x, LayerKind::kLinear);
  layer.shape.channels = channels;
  // Flattening moves nothing on the device, so this layer's columns take the map's order instead.
  const Layer& from = network_.layers.at(x);
  const bool has_tokens = std::ranges::count(network_.layers, LayerKind::kTokens, &Layer::kind) > 0;
  const bool of_map = from.kind == LayerKind::kFlatten && !has_tokens;
  declare_weights(
      layer, {.name = name, .shape = {channels, shape(x).channels}, .pixels = of_map ? shape(from.input).pixels() : 1},
      linears_, bias);
  return append(layer);
}

int NetworkBuilder::batch_norm(int x, const std::string& name, Affine affine, double eps) {
  using Role = Entry::Role;
  Layer layer = after(x, LayerKind::kBatchNorm);
  layer.eps = eps;
  const std::vector<int64_t> vector{layer.shape.channels};
  if (affine != Affine::kWithout) {
    const Role role = affine == Affine::kTrained ? Role::kTrained : Role::kFrozen;
    layer.weight = declare({name + ".weight", vector, role, kOne, true});
    layer.bias = declare({name + ".bias", vector, Role::kTrained, {}, true});
  }
  layer.mean = declare({name + ".running_mean", vector, Role::kStatistic, {}, true});
  layer.variance = declare({name + ".running_var", vector, Role::kStatistic, kOne, true});
  for (const int entry : {layer.mean, layer.variance}) network_.entries[entry].is_locked = settings().freeze_norm_stats;
  declare({name + ".num_batches_tracked", {}, Role::kCounter, {}, true});
  return append(layer);
}

int NetworkBuilder::layer_norm(int x, const std::string& name) {
  Layer layer = after(x, LayerKind::kLayerNorm);
  layer.eps = 1e-5;
  layer.fp32 = false;
  layer.weight = declare({.name = name + ".weight", .shape = {layer.shape.channels}, .initial = kOne, .of_norm = true});
  layer.bias = declare({.name = name + ".bias", .shape = {layer.shape.channels}, .of_norm = true});
  return append(layer);
}

int NetworkBuilder::prelu(int x, const std::string& name) {
  Layer layer = after(x, LayerKind::kPRelu);
  layer.weight = declare({.name = name + ".weight", .shape = {layer.shape.channels}, .initial = {.value = 0.25}});
  return append(layer);
}

int NetworkBuilder::relu(int x) { return append(after(x, LayerKind::kRelu)); }

int NetworkBuilder::relu6(int x) { return append(after(x, LayerKind::kRelu6)); }

int NetworkBuilder::add(int x, int other) {
  Layer layer = after(x, LayerKind::kAdd);
  layer.other = other;
  layer.fp32 = layer.fp32 || network_.layers.at(other).fp32;
  return append(layer);
}

int NetworkBuilder::max_pool(int x, const KernelWindow& window) {
  return append(windowed(x, LayerKind::kMaxPool, window));
}

int NetworkBuilder::average_pool(int x) {
  Layer layer = after(x, LayerKind::kAveragePool);
  reshape(layer, {.channels = layer.shape.channels});
  return append(layer);
}

int NetworkBuilder::flatten(int x) {
  Layer layer = after(x, LayerKind::kFlatten);
  reshape(layer, {.channels = layer.shape.size()});
  return append(layer);
}

int NetworkBuilder::attention(int x, int64_t heads) {
  Layer layer = after(x, LayerKind::kAttention);
  layer.groups = heads;
  layer.shape.channels /= 3;
  return append(layer);
}

int NetworkBuilder::tokens(int x, const std::string& positions) {
  Layer layer = after(x, LayerKind::kTokens);
  reshape(layer, {layer.shape.pixels(), 1, layer.shape.channels});
  layer.weight =
      declare({.name = positions, .shape = {1, layer.shape.height, layer.shape.channels}, .initial = kToken});
  return append(layer);
}

int NetworkBuilder::restore_tokens(int x, const std::string& mask_token) {
  Layer layer = after(x, LayerKind::kRestoreTokens);
  reshape(layer, layer.shape);
  layer.weight = declare({.name = mask_token, .shape = {1, 1, layer.shape.channels}, .initial = kToken});
  return append(layer);
}

int NetworkBuilder::mask_tokens(int x, double rate) {
  const int masked = random_drop(x, LayerKind::kMaskTokens, rate);
  int64_t& kept = network_.layers.at(masked).training_pixels;
  kept = std::max<int64_t>(1, static_cast<int64_t>(static_cast<double>(kept) * (1 - rate)));
  return masked;
}

int NetworkBuilder::dropout(int x, double rate) { return random_drop(x, LayerKind::kDropout, rate); }

int NetworkBuilder::drop_path(int x, double rate) { return random_drop(x, LayerKind::kDropPath, rate); }

int NetworkBuilder::random_drop(int x, LayerKind kind, double rate) {
  if (rate == 0) return x;
  Layer layer = after(x, kind);
  layer.rate = rate;
  return append(layer);
}

int NetworkBuilder::in_fp32(int x) {
  network_.layers.at(x).fp32 = true;
  return x;
}

int NetworkBuilder::end_block(int x) {
  network_.layers.at(x).ends_block = true;
  return x;
}

Network NetworkBuilder::finish() {
  std::vector<int> order(sections_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int entry) { return sections_[entry]; });
  Network network = network_;
  std::vector<int> place(order.size());
  for (int index = 0; index < std::ssize(order); ++index) {
    network.entries[index] = network_.entries[order[index]];
    place[order[index]] = index;
  }
  for (Layer& layer : network.layers) {
    for (int* entry : {&layer.weight, &layer.bias, &layer.mean, &layer.variance}) {
      if (*entry != kNone) *entry = place[*entry];
    }
  }
  return network;
}

}  // namespace throng
