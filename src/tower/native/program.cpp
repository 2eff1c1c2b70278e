#include "tower/native/program.hpp"

#include <algorithm>
#include <ranges>

#include "core/units.hpp"
#include "tower/common_rules.hpp"
#include "tower/layers/attention.hpp"

namespace throng {
namespace {

using Action = Instruction::Action;

bool is_only_use(const Network& network, int layer) {
  return std::ranges::count(network.layers, layer, &Layer::input) +
             std::ranges::count(network.layers, layer, &Layer::other) ==
         1;
}

std::vector<Node> fuse(const Network& network, const Method& method) {
  const std::vector<Layer>& layers = network.layers;
  std::vector<Node> nodes;
  std::vector<int> node_of(layers.size());
  const auto node_or_none = [&](int layer) { return layer == kNone ? kNone : node_of[layer]; };
  for (int index = 0; index < std::ssize(layers); ++index) {
    const Layer& layer = layers[index];
    Node node{.layer = index, .input = node_or_none(layer.input), .other = node_or_none(layer.other)};
    if (method.fused && layer.kind == LayerKind::kBatchNorm && is_only_use(network, index)) {
      const Layer& next = layers[index + 1];
      if ((next.kind == LayerKind::kPRelu || next.kind == LayerKind::kRelu) && next.input == index) {
        node.activation = ++index;
      } else if (next.kind == LayerKind::kAdd && (next.input == index || next.other == index)) {
        node.other = node_of[next.input == index ? next.other : next.input];
        ++index;
      }
    }
    const bool takes_sums = layer.kind == LayerKind::kBatchNorm && !network.settings.freeze_norm_stats;
    if (method.fused && method.space == Space::kCuda && takes_sums) {
      node.follows_norm = node.input + 1 == std::ssize(nodes) && layers[nodes.back().layer].kind == layer.kind;
    }
    node_of[index] = static_cast<int>(nodes.size());
    nodes.push_back(node);
  }
  return nodes;
}

/// By node: whether its output depends on a parameter that trains.
std::vector<bool> depends_on_trained(const Network& network, const std::vector<Node>& nodes) {
  const auto trains = [&](int entry) { return entry != kNone && network.entries[entry].role == Entry::Role::kTrained; };
  const auto has_trained = [&](int layer) {
    return layer != kNone && (trains(network.layers[layer].weight) || trains(network.layers[layer].bias));
  };
  std::vector<bool> depends;
  for (const Node& node : nodes) {
    const auto input_depends = [&](int input) { return input != kNone && depends[input]; };
    depends.push_back(has_trained(node.layer) || has_trained(node.activation) || input_depends(node.input) ||
                      input_depends(node.other));
  }
  return depends;
}

class Scheduler {
 public:
  Scheduler(const Network& network, const Method& method)
      : network_(network), method_(method), nodes_(fuse(network, method)), present_(nodes_.size()) {}

  Program program() {
    const int count = static_cast<int>(nodes_.size());
    Program program{.nodes = nodes_};
    for (int node = 1; node < count; ++node) program.forward.push_back({Action::kForward, node});
    program.evaluation = program.forward;
    for (int node = 0; node < count; ++node) present_[node] = is_kept(node);
    const std::vector<bool> needs_gradient = depends_on_trained(network_, nodes_);
    for (int node = count - 1; node > 0; --node) {
      if (!needs_gradient[node]) continue;
      for (const int output : reads({Action::kBackward, node})) provide(output, program.backward);
      program.backward.push_back({Action::kBackward, node});
    }
    std::vector<bool> wanted(count);
    add_releases(program.backward, wanted);
    wanted.back() = true;  // the embeddings
    add_releases(program.forward, wanted);
    wanted.assign(count, false);
    wanted.back() = true;
    add_releases(program.evaluation, wanted);
    for (auto* instructions : {&program.forward, &program.backward, &program.evaluation}) {
      for (Instruction& instruction : *instructions) instruction.overwrites_input = overwrites_input(instruction);
    }
    return program;
  }

 private:
  /// Whether the forward pass keeps this output, if the backward pass needs it.
  bool is_kept(int index) const {
    const Node& node = nodes_[index];
    const Layer& layer = network_.layers[node.layer];
    if (method_.recompute) {
      const bool covers_two = node.activation != kNone || (node.other != kNone && layer.kind != LayerKind::kAdd);
      return network_.layers[node.layer + (covers_two ? 1 : 0)].ends_block;
    }
    // One cheap pass makes a fused norm's output again from its input, which is kept anyway. A GPU keeps it even so,
    // since its products are so fast that the passes over memory count.
    return method_.space == Space::kCuda ||
           !(method_.fused && layer.kind == LayerKind::kBatchNorm && node.other == kNone);
  }

  std::vector<int> reads(const Instruction& instruction) const {
    const Node& node = nodes_[instruction.node];
    if (instruction.action != Action::kBackward) {
      return node.other == kNone ? std::vector{node.input} : std::vector{node.input, node.other};
    }
    if (node.follows_norm) return {node.input, nodes_[node.input].input};
    switch (const Layer& layer = network_.layers[node.layer]; layer.kind) {
      case LayerKind::kConvolution:
      case LayerKind::kLinear:
      case LayerKind::kBatchNorm:
      case LayerKind::kLayerNorm:
      case LayerKind::kPRelu:
      case LayerKind::kAttention:
        return {node.input};
      case LayerKind::kMaxPool:
        return layer.kernel.pixels() > 1 ? std::vector{node.input} : std::vector<int>{};
      case LayerKind::kRelu:
      case LayerKind::kRelu6:
        return {instruction.node};
      default:
        return {};
    }
  }

  bool overwrites_input(const Instruction& instruction) const {
    const Node& node = nodes_[instruction.node];
    const Layer& layer = network_.layers[node.layer];
    const bool is_last_reader = std::ranges::count(instruction.releases, node.input) > 0;
    if (!method_.fused || instruction.action == Action::kBackward || !is_last_reader) return false;
    if (method_.type_of(layer) != method_.type_of(network_.layers[layer.input])) return false;
    return works_in_place(layer.kind) || (layer.kind == LayerKind::kBatchNorm && method_.space == Space::kHost);
  }

  /// Appends the replays that bring a dropped output back.
  void provide(int output, std::vector<Instruction>& instructions) {
    if (present_[output]) return;
    for (const int input : reads({Action::kReplay, output})) provide(input, instructions);
    instructions.push_back({Action::kReplay, output});
    present_[output] = true;
  }

  /// Drops each output after its last use. `wanted` marks the outputs that are live after the instructions, and on
  /// return those that are live before them.
  void add_releases(std::vector<Instruction>& instructions, std::vector<bool>& wanted) const {
    for (Instruction& instruction : std::views::reverse(instructions)) {
      if (instruction.action != Action::kBackward) wanted[instruction.node] = false;
      for (const int output : reads(instruction)) {
        if (!wanted[output]) instruction.releases.push_back(output);
        wanted[output] = true;
      }
    }
  }

  const Network& network_;
  const Method& method_;
  std::vector<Node> nodes_;
  std::vector<bool> present_;
};

}  // namespace

bool is_chosen_by_timing(const BackboneSettings& settings, Space space) {
  return settings.operators == Operators::kAuto && space == Space::kCuda && !settings.sync_batch_norm;
}

Method choose_method(const BackboneSettings& settings, Precision precision, Space space) {
  const DType type = compute_type(precision);
  const bool fused = settings.operators != Operators::kStock && !is_chosen_by_timing(settings, space);
  return {space, type, widens_products(settings, precision, space) ? DType::kFloat32 : type, fused, settings.recompute};
}

Partition image_groups(const Method& method, const Layer& layer, const Shape& input, int64_t images) {
  if (method.product_type_of(layer) == method.type_of(layer)) return {images, 1};
  constexpr int64_t kFloats = 2 * kMiB;
  return {images, ceil_div(images, std::max<int64_t>(1, kFloats / (layer.shape.size() + input.size())))};
}

std::unique_ptr<FastConvolution> fast_convolution(const Method& method, const Layer& layer, const Shape& input,
                                                  int64_t images) {
  if (layer.kind != LayerKind::kConvolution || layer.bias != kNone || !layer.kernel.is_square()) return nullptr;
  if (!method.fused) return nullptr;
  return fast_convolution({images, input.height, input.width, input.channels, layer.shape.channels, layer.kernel.height,
                           layer.stride, layer.padding, layer.groups},
                          method.space, {method.type_of(layer), method.product_type_of(layer)});
}

bool multiplies_patches(const Method& method, const Layer& layer, const Shape& input) {
  if (!method.fused || method.space != Space::kHost || method.product_type_of(layer) != DType::kBFloat16) return false;
  return layer.kind == LayerKind::kConvolution && layer.groups == 1 && layer.kernel.pixels() > 1 &&
         layer.shape.pixels() <= 64 && input.channels >= 128;
}

bool works_in_place(LayerKind kind) {
  return kind == LayerKind::kRelu || kind == LayerKind::kRelu6 || kind == LayerKind::kAdd ||
         kind == LayerKind::kDropout || kind == LayerKind::kDropPath;
}

bool takes_fast_attention(const Method& method, const Layer& layer) {
  if (!method.fused || layer.kind != LayerKind::kAttention) return false;
  const AttentionShape shape{1, layer.groups, layer.shape.pixels(), layer.shape.channels / layer.groups};
  return has_fast_attention(shape, method.product_type_of(layer), method.space);
}

Program compile(const Network& network, const Method& method) { return Scheduler(network, method).program(); }

}  // namespace throng
