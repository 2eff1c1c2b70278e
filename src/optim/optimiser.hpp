// SGD, AdamW, LARS or LAMB over a tower's flat parameters.
#pragma once

#include "config/train_keys.hpp"
#include "device/step_inputs.hpp"
#include "kernels/network/flat_update.hpp"
#include "optim/parameters.hpp"

namespace throng {

class Optimiser {
 public:
  Optimiser(const OptimizerSettings& settings, const Parameters& parameters, const Device& device);

  /// Takes one step at the inputs' rate, with the gradients multiplied by their gradient_factor. The same pass
  /// refreshes the 16-bit weights and clears the gradients.
  void update(const StepInputs& inputs);

  /// For each entry, how many updates had passed when its moments began. That is 0 unless it was once locked.
  const std::vector<int64_t>& late_starts() const { return late_starts_; }
  void set_late_starts(std::vector<int64_t> late_starts);

  std::vector<Array> moments;  ///< each [parameter_rows, kColumns] fp32: the momentum of SGD and LARS, or Adam's two
  int64_t updates = 0;         ///< the steps that were not skipped

 private:
  OptimizerSettings settings_;
  const Parameters& parameters_;
  DeviceValues<kernels::AdamBias> bias_;
  std::vector<int64_t> late_starts_;
  Array decay_;         ///< [parameter_rows] fp32: each row's weight decay
  Array rate_factors_;  ///< [parameter_rows] fp32: those of optimizer.layer_decay
  Array late_by_;       ///< [parameter_rows] int32: late_starts_ by row
  // For LARS and LAMB only; kernels::TrustRatios describes them.
  Array scaled_tensors_;  ///< [tensors, 2] int32
  Array row_squares_;     ///< [parameter_rows, 2] fp32
  Array trust_ratios_;    ///< [parameter_rows] fp32
};

/// What PyTorch calls each of Optimiser::moments.
std::vector<std::string> moment_names(OptimizerKind kind);

}  // namespace throng
