// What each kind of layer computes, forward and backward. There is no autograd: the executor calls these in its
// program's order. Every output is a contiguous (images, height, width, channels) tensor.
#pragma once

#include <vector>

#include "core/random.hpp"
#include "device/aten.hpp"
#include "optim/parameters.hpp"
#include "tower/native/program.hpp"

namespace throng {

class Collectives;

/// One micro-batch on its way through the network. The vectors have an element for each node.
struct Pass {
  bool training = false;
  int64_t first_image = 0;  ///< its place in the global batch
  double share = 1;         ///< of the global batch
  Random random;
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> gradients;
  std::vector<std::array<at::Tensor, 2>> moments;  ///< a norm's, from the forward pass
};

/// A network that is ready to run: what all of its passes share.
struct CompiledNetwork {
  const Network& network;
  const Parameters& parameters;
  Method method;
  Program program;
  Collectives* norm_ranks = nullptr;  ///< those whose images BatchNorm takes together; null for this rank's alone
  Array norm_scratch;
  Array norm_sums;
};

/// One node's turn in one pass.
struct Call {
  const CompiledNetwork& compiled;
  Pass& pass;
  int index;
  bool is_replay = false;

  const Node& node() const { return compiled.program.nodes[index]; }
  const Layer& layer() const { return compiled.network.layers[node().layer]; }
  const Layer& input_layer() const { return compiled.network.layers[layer().input]; }
  const at::Tensor& input() const { return pass.outputs[node().input]; }
  at::ScalarType output_type() const { return scalar_type(compiled.method.type_of(layer())); }
  at::ScalarType input_type() const { return scalar_type(compiled.method.type_of(input_layer())); }
  at::ScalarType product_type() const { return scalar_type(compiled.method.product_type_of(layer())); }
  /// False where the input is the image.
  bool wants_input_gradient() const { return node().input > 0; }

  /// An entry as a flat fp32 tensor, and where its gradient or batch statistic is added. Undefined if there is none.
  at::Tensor value(int entry) const;
  at::Tensor total(int entry) const;
  /// Adds to the gradient of a node's output. The tensor may also be given to another node.
  void give(int node, at::Tensor gradient) const;
};

/// Whether nothing else sees this tensor's memory, so that it may be overwritten.
inline bool is_unshared(const at::Tensor& tensor) {
  return tensor.use_count() == 1 && tensor.storage().use_count() == 1;
}

/// The same memory as LibTorch's (images, channels, height, width), channels-last; and back.
inline at::Tensor as_planes(const at::Tensor& tensor) { return tensor.permute({0, 3, 1, 2}); }
inline at::Tensor from_planes(const at::Tensor& planes) { return planes.permute({0, 2, 3, 1}).contiguous(); }
/// Every `stride`-th pixel of every `stride`-th row.
inline at::Tensor strided(const at::Tensor& map, int64_t stride) {
  return map.slice(1, 0, std::nullopt, stride).slice(2, 0, std::nullopt, stride);
}

/// With a row for each pixel or token.
inline at::Tensor as_rows(const at::Tensor& tensor) { return tensor.view({-1, tensor.size(-1)}); }

struct Operator {
  at::Tensor (*forward)(const Call& call);
  /// Takes the output's gradient, adds to the parameters' and gives the inputs theirs.
  void (*backward)(const Call& call, at::Tensor& gradient);
};

extern const Operator kConvolutionOperator;
extern const Operator kWinogradOperator;
extern const Operator kLinearOperator;
extern const Operator kAttentionOperator;
extern const Operator kFusedNormOperator;
extern const Operator kBatchNormOperator;
extern const Operator kLayerNormOperator;

const Operator& operator_for(const Call& call);

}  // namespace throng
