// A network's layers, in evaluation mode, as ONNX operators.
#include <algorithm>
#include <cmath>

#include "formats/tensors/onnx.hpp"
#include "tower/native/native_spec.hpp"

namespace throng {
namespace {

using Integers = std::vector<int64_t>;

/// A map is (batch, channels, height, width), tokens are (batch, tokens, channels), and a vector is (batch, channels).
struct Value {
  std::string name;
  int rank = 0;
};

class Translation {
 public:
  Translation(const Network& network, const Weights& weights, OnnxGraph& graph)
      : network_(network), weights_(weights), graph_(graph) {}

  /// Returns the embedding's name.
  std::string run(const std::string& input) {
    values_ = {{input, 4}};
    for (size_t i = 1; i < network_.layers.size(); ++i) values_.push_back(translate(network_.layers[i]));
    return values_.back().name;
  }

 private:
  Value translate(const Layer& layer) {
    const auto& [x, rank] = values_.at(layer.input);
    const int64_t channels = layer.shape.channels;
    switch (layer.kind) {
      case LayerKind::kConvolution:
        return {convolution(layer, x), rank};
      case LayerKind::kBatchNorm:
        return {batch_norm(layer, x), rank};
      case LayerKind::kPRelu:
        return {graph_.node("PRelu", {x, entry(layer.weight, rank == 4 ? Integers{channels, 1, 1} : Integers{})}),
                rank};
      case LayerKind::kRelu:
        return {graph_.node("Relu", {x}), rank};
      case LayerKind::kRelu6:
        return {graph_.node("Clip", {x, graph_.constant(0.0F), graph_.constant(6.0F)}), rank};
      case LayerKind::kAdd:
        return {graph_.node("Add", {x, values_.at(layer.other).name}), rank};
      case LayerKind::kMaxPool:
        return {graph_.node("MaxPool", {x}, window(layer)), rank};
      case LayerKind::kAveragePool:
        return {graph_.node("Flatten", {graph_.node("GlobalAveragePool", {x})}), 2};
      case LayerKind::kFlatten:
        return {graph_.node("Flatten", {x}), 2};
      case LayerKind::kLinear:
        return {linear(layer, x, rank), rank};
      case LayerKind::kTokens:
        return {
            graph_.node("Add", {transposed(reshaped(x, {0, 0, layer.shape.height}), {0, 2, 1}), entry(layer.weight)}),
            3};
      case LayerKind::kLayerNorm:
        return {graph_.node("LayerNormalization", {x, entry(layer.weight), entry(layer.bias)}, {epsilon(layer)}), rank};
      case LayerKind::kAttention:
        return {attention(layer, x), rank};
      case LayerKind::kInput:
      case LayerKind::kDropout:
      case LayerKind::kDropPath:
      case LayerKind::kMaskTokens:
      case LayerKind::kRestoreTokens:
        break;
    }
    return {x, rank};
  }

  std::string convolution(const Layer& layer, const std::string& x) {
    const bool reverses = network_.settings.bgr && layer.input == 0;
    std::vector<OnnxGraph::Attribute> attributes = window(layer);
    attributes.emplace_back("group", layer.groups);
    return graph_.node("Conv", with_bias({x, reverses ? colours_reversed(layer.weight) : entry(layer.weight)}, layer),
                       attributes);
  }

  std::string colours_reversed(int index) {
    const Entry& weight = network_.entries[index];
    std::vector<float> values = weights_.values[index];
    const int64_t plane = weight.shape[2] * weight.shape[3];
    for (auto filter = values.begin(); filter != values.end(); filter += 3 * plane) {
      std::swap_ranges(filter, filter + plane, filter + 2 * plane);
    }
    return graph_.constant(NamedTensor{weight.name, weight.shape, host_buffer(values)});
  }

  std::string batch_norm(const Layer& layer, const std::string& x) {
    const auto entry_or = [&](int index, const char* role, float value) {
      if (index != kNone) return entry(index);
      const std::vector<float> values(layer.shape.channels, value);
      return graph_.constant(NamedTensor{fmt::format("{}.{}", x, role), {layer.shape.channels}, host_buffer(values)});
    };
    return graph_.node("BatchNormalization",
                       {x, entry_or(layer.weight, "ones", 1), entry_or(layer.bias, "zeros", 0), entry(layer.mean),
                        entry(layer.variance)},
                       {epsilon(layer)});
  }

  std::string linear(const Layer& layer, const std::string& x, int rank) {
    if (rank == 2) return graph_.node("Gemm", with_bias({x, entry(layer.weight)}, layer), {{"transB", int64_t{1}}});
    const std::string product = graph_.node("MatMul", {x, transposed(entry(layer.weight), {1, 0})});
    return layer.bias == kNone ? product : graph_.node("Add", {product, entry(layer.bias)});
  }

  std::string attention(const Layer& layer, const std::string& x) {
    const int64_t width = layer.shape.channels;
    const int64_t head_width = width / layer.groups;
    const auto heads = [&](int64_t third, const Integers& order) {
      const std::string part =
          graph_.node("Slice", {x, graph_.constant(Integers{third * width}),
                                graph_.constant(Integers{(third + 1) * width}), graph_.constant(Integers{2})});
      return transposed(reshaped(part, {0, 0, layer.groups, head_width}), order);
    };
    const std::string scores = graph_.node("MatMul", {heads(0, {0, 2, 1, 3}), heads(1, {0, 2, 3, 1})});
    const std::string scale = graph_.constant(static_cast<float>(1 / std::sqrt(head_width)));
    const std::string shares = graph_.node("Softmax", {graph_.node("Mul", {scores, scale})});
    return reshaped(transposed(graph_.node("MatMul", {shares, heads(2, {0, 2, 1, 3})}), {0, 2, 1, 3}), {0, 0, width});
  }

  /// A 0 keeps that dimension, which leaves the batch free.
  std::string reshaped(const std::string& x, const Integers& shape) {
    return graph_.node("Reshape", {x, graph_.constant(shape)});
  }

  std::string transposed(const std::string& x, const Integers& order) {
    return graph_.node("Transpose", {x}, {{"perm", order}});
  }

  std::string entry(int index, const Integers& shape = {}) {
    const Entry& each = network_.entries.at(index);
    return graph_.constant(
        NamedTensor{each.name, shape.empty() ? each.shape : shape, host_buffer(weights_.values[index])});
  }

  std::vector<std::string> with_bias(std::vector<std::string> inputs, const Layer& layer) {
    if (layer.bias != kNone) inputs.push_back(entry(layer.bias));
    return inputs;
  }

  static OnnxGraph::Attribute epsilon(const Layer& layer) { return {"epsilon", static_cast<float>(layer.eps)}; }

  static std::vector<OnnxGraph::Attribute> window(const Layer& layer) {
    return {{"kernel_shape", Integers{layer.kernel.height, layer.kernel.width}},
            {"strides", Integers(2, layer.stride)},
            {"pads", Integers(4, layer.padding)}};
  }

  const Network& network_;
  const Weights& weights_;
  OnnxGraph& graph_;
  std::vector<Value> values_;  ///< each layer's output
};

}  // namespace

std::string NativeSpec::add_to_onnx(OnnxGraph& graph, const Weights& weights, const std::string& input) const {
  return Translation(network, weights, graph).run(input);
}

}  // namespace throng
