// An exported model's state dict as LibTorch's tensors, which lie in the tower's flat arrays.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <vector>

#include "tower/exported/passes.hpp"
#include "tower/exported/patterns.hpp"

namespace throng::exported {

using Tensors = std::vector<at::Tensor>;

/// A program with its weights and constants. Each vector but the last is [values].
struct Bound {
  const Program& program;
  std::vector<c10::IValue> values;
  Tensors narrowed;               ///< a weight's 16-bit copy, where it has one
  Tensors gradients;              ///< where a trained weight's gradient is added up
  std::vector<int> entries;       ///< kNone for all but weights
  std::vector<Pattern> patterns;  ///< [nodes]
};

class Binding {
 public:
  struct Weight {
    at::Tensor value;
    at::Tensor narrowed;
    at::Tensor gradient;  ///< undefined unless it trains
  };

  /// `model` must outlive this.
  Binding(const Model& model, const Storage& storage, Space space);

  const Weight& weight(int entry) const { return weights_[entry]; }
  /// Copies the program's constants to the device.
  Bound bind(const Program& program) const;

  /// All statistics as one vector, which a forward pass may change. Undefined if there are none.
  at::Tensor copy_of_statistics() const;
  /// An entry's part of such a copy.
  at::Tensor statistic_in(const at::Tensor& statistics, int entry) const;
  void add_to_batch_statistics(const at::Tensor& statistics, double share) const;

 private:
  const Model& model_;
  Storage storage_;
  Space space_;
  std::vector<Weight> weights_;  ///< [entries]
};

}  // namespace throng::exported
