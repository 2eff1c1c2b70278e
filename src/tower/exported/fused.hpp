// Throng's own kernels in place of a pattern's nodes. Each is an autograd function whose backward pass adds the
// weights' gradients straight to the flat array, and hands autograd only those of the activations.
#pragma once

#include <ATen/core/ivalue.h>

#include <map>
#include <optional>
#include <string>

#include "tower/exported/binding.hpp"
#include "tower/exported/precision.hpp"
#include "tower/layers/attention.hpp"

namespace throng::exported {

/// A pattern's first node, about to run.
struct FusedCall {
  const Bound& bound;
  const Method& method;
  int64_t index;                           ///< the node's
  const Stack& arguments;                  ///< in the order of its schema, and cast as its Arithmetic says
  const std::vector<c10::IValue>& values;  ///< the frame's

  const Pattern& pattern() const { return bound.patterns[index]; }
  /// Undefined for None.
  at::Tensor tensor(int place) const {
    return arguments[place].isTensor() ? arguments[place].toTensor() : at::Tensor();
  }
  /// The weight that the node gets as `parameter`, before any cast; and where its gradient is added up, if it trains.
  at::Tensor uncast(const char* parameter) const;
  at::Tensor total(const char* parameter) const;
};

struct Fused {
  at::Tensor result;
  int64_t last_node = 0;  ///< whose result that is. It may come before the pattern's end
  std::string name;       ///< for the log: "BatchNorm + ReLU"
};

/// Nothing if the tensors do not suit the kernels, or if LibTorch's are as fast.
std::optional<Fused> call_fused(const FusedCall& call);

/// Its cases.
std::optional<Fused> fused_batch_norm(const FusedCall& call);
std::optional<Fused> fused_linear(const FusedCall& call);
std::optional<Fused> fused_convolution(const FusedCall& call);
std::optional<Fused> fused_attention(const FusedCall& call);

/// Whether the kernels take its type, and it is not empty.
bool has_floats(const at::Tensor& tensor);
/// Whether its second axis is the innermost in memory.
inline bool has_channels_last(const at::Tensor& tensor) { return tensor.movedim(1, -1).is_contiguous(); }
/// Such a tensor's memory, with a row for each pixel. It is empty for an undefined tensor.
inline Buffer pixels_in(const at::Tensor& tensor) {
  return tensor.defined() ? as_buffer(tensor.movedim(1, -1).view({-1, tensor.size(1)})) : Buffer{};
}
/// What a convolution multiplies in, if LibTorch computes it on activations of `type`.
DType stock_product_type(const Method& method, DType type);
bool takes_fast_attention(const Method& method, const AttentionShape& shape, DType type);

/// A rehearsal gives convolutions and attention to LibTorch, since the batch decides their method. They keep the same
/// tensors either way, and this is the most that one of them then needs on top, at the size of the export's example.
int64_t fused_workspace_bytes(const Program& program, const Method& method, int64_t samples, bool trains);

/// How often each Fused::name ran.
using FusedCounts = std::map<std::string, int>;

void log_fused(const FusedCounts& counts, const std::string& what);

}  // namespace throng::exported
