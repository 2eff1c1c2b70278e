// What each kind of layer computes, forward and backward. No autograd graph joins the layers: the executor calls these
// in its program's order. Every output is a contiguous [images, height, width, channels] tensor.
#pragma once

#include <array>
#include <vector>

#include "core/step_random.hpp"
#include "device/aten.hpp"
#include "optim/parameters.hpp"
#include "tower/native/program.hpp"

namespace throng {

class Collectives;

/// What a norm's forward pass leaves for its backward pass.
struct SavedMoments {
  at::Tensor mean;      ///< a fused norm keeps both here, as kernels::Norm::moments
  at::Tensor inverse;   ///< of the deviation
  at::Tensor reserve;   ///< cuDNN's own
  int64_t backend = 0;  ///< which of LibTorch's BatchNorms ran
};

/// The state of one micro-batch's forward and backward pass. The vectors have an element for each node.
struct Pass {
  bool training = false;
  int64_t first_image = 0;  ///< the first image's index in the global batch
  double share = 1;         ///< the micro-batch's fraction of the global batch
  StepRandom random;
  std::vector<at::Tensor> outputs;
  std::vector<at::Tensor> gradients;  ///< of the loss with respect to the outputs
  std::vector<SavedMoments> moments;
};

/// A network that is ready to run: what all of its passes share.
struct CompiledNetwork {
  CompiledNetwork(const Network& described, const Parameters& values, const Method& chosen, const Device& device,
                  Collectives* synchronised = nullptr);

  const Network& network;
  const Parameters& parameters;
  Method method;
  Program program;
  Collectives* norm_ranks;  ///< the ranks over which BatchNorm is synchronised, or null
  Array norm_scratch;       ///< [kernels::norm_scratch_size()] fp32
  Array norm_sums;          ///< [2, the widest BatchNorm's channels] fp64
};

/// The context of one call of an operator: which node it computes, and in which pass.
struct Call {
  const CompiledNetwork& compiled;
  Pass& pass;
  int index;                      ///< the node's
  bool is_replay = false;         ///< the output is being computed again, so statistics must not be added again
  bool overwrites_input = false;  ///< the instruction's

  const Node& node() const { return compiled.program.nodes[index]; }
  const Layer& layer() const { return compiled.network.layers[node().layer]; }
  const Layer& input_layer() const { return compiled.network.layers[layer().input]; }
  const at::Tensor& input() const { return pass.outputs[node().input]; }
  int64_t images() const { return input().size(0); }
  at::ScalarType output_type() const { return scalar_type(compiled.method.type_of(layer())); }
  at::ScalarType input_type() const { return scalar_type(compiled.method.type_of(input_layer())); }
  at::ScalarType product_type() const { return scalar_type(compiled.method.product_type_of(layer())); }
  /// False where the input is the image.
  bool wants_input_gradient() const { return node().input > 0; }

  /// Where an elementwise layer writes its output: over the input if nothing needs that any more, else a new tensor.
  at::Tensor elementwise_output() const;
  /// Likewise where it writes the input's gradient: over the output's, or a new tensor.
  at::Tensor elementwise_gradient(const at::Tensor& gradient) const;

  /// A state dict entry as a flat fp32 tensor. Undefined for kNone.
  at::Tensor value(int entry) const;
  /// Where the step sums that entry's gradient or batch statistic, likewise flat. Undefined for a frozen entry too.
  at::Tensor accumulator(int entry) const;
  /// Whether that entry takes a gradient. False for kNone.
  bool trains(int entry) const { return compiled.parameters.total(entry).size() > 0; }
  /// Adds to the gradient of a node's output. The same tensor may also be added to another node's.
  void add_gradient(int node, at::Tensor gradient) const;
};

/// Whether nothing else sees this tensor's memory, so that it may be overwritten.
inline bool is_unshared(const at::Tensor& tensor) {
  return tensor.use_count() == 1 && tensor.storage().use_count() == 1;
}

/// A view with LibTorch's axes, [images, channels, height, width], which is channels-last in memory; and the way back.
inline at::Tensor as_nchw(const at::Tensor& tensor) { return tensor.permute({0, 3, 1, 2}); }
inline at::Tensor from_nchw(const at::Tensor& nchw) { return nchw.permute({0, 2, 3, 1}).contiguous(); }
/// Every `stride`-th pixel of every `stride`-th row.
inline at::Tensor strided(const at::Tensor& map, int64_t stride) {
  return map.slice(1, 0, std::nullopt, stride).slice(2, 0, std::nullopt, stride);
}

/// A view with a row for each pixel or token, as a tensor and as a Buffer. An undefined tensor gives an empty Buffer.
inline at::Tensor as_rows(const at::Tensor& tensor) { return tensor.view({-1, tensor.size(-1)}); }
inline Buffer rows_of(const at::Tensor& tensor) { return tensor.defined() ? as_buffer(as_rows(tensor)) : Buffer{}; }

struct Operator {
  at::Tensor (*forward)(const Call& call);
  /// Takes the output's gradient, which it may overwrite, and adds to the gradients of the parameters and the inputs.
  void (*backward)(const Call& call, at::Tensor& gradient);
};

extern const Operator kConvolutionOperator;
extern const Operator kLinearOperator;
extern const Operator kAttentionOperator;
extern const Operator kFastAttentionOperator;
extern const Operator kFusedNormOperator;
extern const Operator kBatchNormOperator;
extern const Operator kLayerNormOperator;

const Operator& operator_for(const Call& call);

}  // namespace throng
