// The description of a state dict. The optimiser, checkpoints and export know a tower by this alone.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

namespace throng {

/// Stands for the index of an entry or a layer where there is none.
constexpr int kNone = -1;

/// How an entry's values are drawn at the start of training.
struct Initial {
  enum class Kind { kConstant, kNormal, kUniform };
  Kind kind = Kind::kConstant;
  double value = 0;  ///< the constant, the standard deviation, or the bound on either side of 0
};

/// The parameters that the optimiser treats alike. optimizer.spare says which groups have no weight decay.
enum class ParameterGroup { kMatrices, kVectors, kNorms };

/// One tensor of a state dict.
struct Entry {
  enum class Role {
    kTrained,
    kFrozen,     ///< a parameter that training leaves alone
    kStatistic,  ///< running_mean or running_var
    kCounter,    ///< num_batches_tracked, an int64 scalar
  };
  /// Which tower of a two-tower model reads an entry. The scale and the bias of the logits belong to neither.
  enum class Side { kImage, kText, kNeither };

  std::string name;
  std::vector<int64_t> shape;  ///< as PyTorch has it
  Role role = Role::kTrained;
  Initial initial;
  bool of_norm = false;  ///< belongs to a BatchNorm or a LayerNorm
  /// Above 1 for channels-last weights: PyTorch holds each row as [channels, pixels], and we as [pixels, channels].
  int64_t pixels = 1;
  /// Rises along the forward pass. The gradients lie in this order, so the backward pass finishes them from the end.
  int64_t order_of_use = 0;
  /// The deck holds it still: a kFrozen parameter that would otherwise train, or a statistic that would otherwise move.
  bool is_locked = false;
  Side side = Side::kImage;
  bool counts_as_vector = false;  ///< whatever its shape, as a table of positions does

  int64_t size() const { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()); }
  int64_t rows() const { return shape.empty() ? 1 : shape.front(); }
  ParameterGroup group() const {
    if (of_norm) return ParameterGroup::kNorms;
    return shape.size() > 1 && !counts_as_vector ? ParameterGroup::kMatrices : ParameterGroup::kVectors;
  }
};

/// As PyTorch counts parameters: with the frozen ones, and without the statistics.
inline int64_t count_parameters(const std::vector<Entry>& entries) {
  int64_t count = 0;
  for (const Entry& entry : entries) {
    if (entry.role == Entry::Role::kTrained || entry.role == Entry::Role::kFrozen) count += entry.size();
  }
  return count;
}

/// The values of a state dict in host memory, as PyTorch would hold them.
struct Weights {
  std::vector<std::vector<float>> values;  ///< [entries][entry.size()]; empty for a counter
  int64_t batches_tracked = 0;             ///< the value of every counter
};

}  // namespace throng
