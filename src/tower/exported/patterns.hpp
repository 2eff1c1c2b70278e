// The nodes of a program that Throng's own kernels may take. This is what the graph alone shows: whether the tensors'
// types and strides suit a kernel is seen when it runs, and otherwise the nodes run one by one.
#pragma once

#include <optional>
#include <vector>

#include "tower/exported/program.hpp"

namespace throng::exported {

/// Nodes that follow each other in one block. Nothing else reads what one of them hands to the next, nor the memory
/// that they write in place. Their weights and statistics are the model's own tensors, and not computed ones.
struct Pattern {
  enum class Kind { kNone, kBatchNorm, kLinear, kConvolution, kAttention };

  Kind kind = Kind::kNone;

  // What may follow a BatchNorm, in this order.
  std::optional<int64_t> sum;    ///< the node that adds `residual`
  int residual = pt2::kNoValue;  ///< a value
  std::optional<int64_t> relu;   ///< a node
  /// Only products read the ReLU's result. Another reader, such as a square root, may hand back an infinite gradient
  /// for a zero, which the ReLU must drop, and not multiply by 0.
  bool feeds_products = false;
};

/// [nodes]: the pattern that starts at each.
std::vector<Pattern> find_patterns(const Program& program);

}  // namespace throng::exported
