// How a network runs: which layers are fused, and in which order outputs are computed, dropped and computed again.
// The executor follows a program, and the cost model reads the same one.
#pragma once

#include <vector>

#include "config/train_keys.hpp"
#include "tower/native/network.hpp"

namespace throng {

/// The choices that change a network's speed and memory, and its results only by rounding.
struct Method {
  Space space = Space::kHost;
  DType activations = DType::kFloat32;
  DType products = DType::kFloat32;  ///< what convolutions and linear layers multiply: the same, or fp32
  bool fused = true;
  bool recompute = false;

  DType type_of(const Layer& layer) const { return layer.fp32 ? DType::kFloat32 : activations; }
  DType product_type_of(const Layer& layer) const { return layer.fp32 ? DType::kFloat32 : products; }
};

/// With Operators::kAuto on a GPU this gives the stock operators, which need more memory; a timing may overrule it.
Method choose_method(const BackboneSettings& settings, Precision precision, Space space);

/// Widened products take so many images at a time, that their fp32 copies stay small.
int64_t images_widened_together(const Layer& layer, const Shape& input);

/// Whether a convolution of so many images goes faster through Winograd's transforms.
bool takes_winograd(const Method& method, const Layer& layer, const Shape& input, int64_t images);
/// The images' tiles, in the groups that are transformed together.
Partition winograd_groups(const Layer& layer, const Shape& input, int64_t images);

/// A layer, with the next one if that is fused into it. Its output is known by the node's index.
struct Node {
  int layer = 0;
  int activation = kNone;  ///< the PReLU or ReLU layer that a BatchNorm applies
  int input = kNone;       ///< a node
  int other = kNone;       ///< the node that a sum, or a fused BatchNorm, adds
};

struct Instruction {
  enum class Action { kForward, kReplay, kBackward };
  Action action;
  int node;
  std::vector<int> releases;  ///< the outputs that are dropped after it
};

struct Program {
  std::vector<Node> nodes;  ///< the first is the input, which no instruction computes
  std::vector<Instruction> forward;
  std::vector<Instruction> backward;
  std::vector<Instruction> evaluation;  ///< a forward pass that keeps nothing
};

Program compile(const Network& network, const Method& method);

}  // namespace throng
