// SGD or AdamW over the flat parameters.
#pragma once

#include "backbone/parameters.hpp"

namespace throng {

class Optimiser {
 public:
  Optimiser(const OptimizerSettings& settings, const Parameters& parameters, const Device& device);

  /// One pass, which also narrows the weights and clears the gradients. These are first multiplied by `factor`.
  void update(double lr, double factor);

  std::vector<Array> moments;  ///< laid out as the weights: SGD's momentum, or AdamW's two
  int64_t updates = 0;

 private:
  OptimizerSettings settings_;
  const Parameters& parameters_;
  Array decay_;  ///< for each row
};

/// What PyTorch calls each of Optimiser::moments.
std::vector<std::string> moment_names(OptimizerKind kind);

}  // namespace throng
