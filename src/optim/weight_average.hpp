// train.ema: an exponential moving average of a tower's weights and running statistics.
#pragma once

#include <functional>

#include "optim/parameters.hpp"

namespace throng {

/// Until it has begun, the average is the parameters themselves. So it starts from whatever was loaded into them before
/// the first step. No call waits for the device.
class WeightAverage {
 public:
  WeightAverage(double decay, const Parameters& parameters, const Device& device);

  /// Starts from the parameters' present values, unless it has begun. It must not be captured in a graph.
  void begin();
  /// average = decay x average + (1 - decay) x parameters
  void update() const;
  /// The parameters hold the average during `work`, and afterwards their own values again, also if it throws.
  void stand_in_during(const std::function<void()>& work) const;

  /// An entry's part of `weights` or of `statistics`, as Parameters::value() has it.
  Buffer value(int entry) const;

  Array weights;     ///< [parameter_rows, kColumns] fp32
  Array statistics;  ///< [statistic_rows, kColumns] fp32
  bool has_begun = false;

 private:
  void exchange() const;

  double decay_;
  const Parameters& parameters_;
};

}  // namespace throng
