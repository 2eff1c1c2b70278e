// How a network runs: which layers are fused, and in which order outputs are computed, dropped and computed again.
// The executor follows a program, and the cost model reads the same one.
#pragma once

#include <memory>
#include <vector>

#include "config/train_keys.hpp"
#include "device/convolution.hpp"
#include "tower/native/network.hpp"

namespace throng {

/// The choices that change a network's speed and memory, and its results only by rounding.
struct Method {
  Space space = Space::kHost;
  DType activations = DType::kFloat32;
  DType products = DType::kFloat32;  ///< the type that matrix products take: that of the activations, or fp32
  bool fused = true;                 ///< Throng's kernels where it has them, or else LibTorch's operators alone
  bool recompute = false;  ///< keeps only each block's input, and computes the rest again in the backward pass

  DType type_of(const Layer& layer) const { return layer.fp32 ? DType::kFloat32 : activations; }
  DType product_type_of(const Layer& layer) const { return layer.fp32 ? DType::kFloat32 : products; }
};

/// Whether a timing at start-up chooses between the fused kernels and the stock operators.
bool is_chosen_by_timing(const BackboneSettings& settings, Space space);

/// Where a timing chooses, this gives the stock operators.
Method choose_method(const BackboneSettings& settings, Precision precision, Space space);

/// Splits a micro-batch into the groups of images that a layer multiplies together. There are several where 16-bit
/// activations are converted to fp32 for the product, so that the fp32 copies stay small.
Partition image_groups(const Method& method, const Layer& layer, const Shape& input, int64_t images);

/// The device's own method for this layer. Null if the layer is no convolution, or goes through LibTorch.
std::unique_ptr<FastConvolution> fast_convolution(const Method& method, const Layer& layer, const Shape& input,
                                                  int64_t images);

/// Whether the layer is a convolution whose filters' gradient is one matrix product with the input's patches. In bf16,
/// oneDNN's own kernel for that gradient runs at half a product's rate on maps as small as 7 x 7.
bool multiplies_patches(const Method& method, const Layer& layer, const Shape& input);

/// Whether a fused method lets such a layer write over its input, and in the backward pass over its output's gradient.
bool works_in_place(LayerKind kind);

/// Whether the layer is attention that goes through tower/layers/attention.hpp, and not through LibTorch's.
bool takes_fast_attention(const Method& method, const Layer& layer);

/// A layer, with the next one if that is fused into it. Its output is known by the node's index.
struct Node {
  int layer = 0;
  int activation = kNone;  ///< the PReLU or ReLU layer that a BatchNorm applies
  int input = kNone;       ///< the node whose output this one reads
  int other = kNone;       ///< the node that a sum, or a fused BatchNorm, adds
  /// This node and the one before it are fused norms on a GPU, and that one's output is this one's input. In each
  /// direction, the first of the two to run takes the other's sums on the way.
  bool follows_norm = false;
};

struct Instruction {
  /// kReplay computes a dropped output again for the backward pass.
  enum class Action { kForward, kReplay, kBackward };
  Action action;
  int node;
  std::vector<int> releases;  ///< the outputs that are dropped after it
  /// The output may take the input's memory, unless another tensor shares that. It is then written while still cached.
  bool overwrites_input = false;
};

struct Program {
  std::vector<Node> nodes;  ///< the first is the input, which no instruction computes
  std::vector<Instruction> forward;
  std::vector<Instruction> backward;    ///< without the nodes that nothing trainable leads to
  std::vector<Instruction> evaluation;  ///< a forward pass that keeps nothing
};

Program compile(const Network& network, const Method& method);

}  // namespace throng
