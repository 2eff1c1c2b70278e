// SGD, AdamW, LARS or LAMB over the flat parameters.
#pragma once

#include "tower/parameters.hpp"

namespace throng {

class Optimiser {
 public:
  Optimiser(const OptimizerSettings& settings, const Parameters& parameters, const Device& device);

  /// It also narrows the weights and clears the gradients. These are first multiplied by `factor`.
  void update(double lr, double factor);

  std::vector<Array> moments;  ///< laid out as the weights: the momentum of SGD and LARS, or Adam's two
  int64_t updates = 0;

 private:
  OptimizerSettings settings_;
  const Parameters& parameters_;
  Array decay_;  ///< [rows] fp32
  // As kernels::TrustRatios describes them; empty for SGD and AdamW.
  Array scaled_tensors_;
  Array row_squares_;
  Array trust_ratios_;
};

/// What PyTorch calls each of Optimiser::moments.
std::vector<std::string> moment_names(OptimizerKind kind);

}  // namespace throng
