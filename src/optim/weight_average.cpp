#include "optim/weight_average.hpp"

#include "kernels/network/flat_update.hpp"

namespace throng {

WeightAverage::WeightAverage(double decay, const Parameters& parameters, const Device& device)
    : weights(device, DType::kFloat32, parameters.weights.rows, FlatLayout::kColumns),
      statistics(device, DType::kFloat32, parameters.statistics.rows, FlatLayout::kColumns),
      decay_(decay),
      parameters_(parameters) {}

void WeightAverage::begin() {
  if (has_begun) return;
  copy(parameters_.weights, weights);
  copy(parameters_.statistics, statistics);
  has_begun = true;
}

void WeightAverage::update() const {
  kernels::move_statistics(weights, parameters_.weights, 1 - decay_);
  kernels::move_statistics(statistics, parameters_.statistics, 1 - decay_);
}

void WeightAverage::stand_in_during(const std::function<void()>& work) const {
  if (!has_begun) return work();
  exchange();
  try {
    work();
  } catch (...) {
    exchange();
    throw;
  }
  exchange();
}

// The values change places, since captured graphs and an exported tower's tensors hold the arrays' addresses.
void WeightAverage::exchange() const {
  kernels::exchange_values(parameters_.weights, weights);
  kernels::exchange_values(parameters_.statistics, statistics);
  parameters_.refresh_narrowed();
}

Buffer WeightAverage::value(int entry) const {
  return parameters_.part(parameters_.entries()[entry].role == Entry::Role::kStatistic ? statistics : weights, entry);
}

}  // namespace throng
