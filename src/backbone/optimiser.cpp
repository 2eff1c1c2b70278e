#include "backbone/optimiser.hpp"

#include <algorithm>

#include "kernels/flat_update.hpp"

namespace throng {
namespace {

/// A frozen entry has no gradient either, so the optimiser passes over it without effect.
bool decays(const Entry& entry, SparedFromDecay spare) {
  if (entry.role != Entry::Role::kTrained) return false;
  if (spare == SparedFromDecay::kNorms) return !entry.of_norm;
  return spare == SparedFromDecay::kNone || entry.shape.size() > 1;
}

}  // namespace

std::vector<std::string> moment_names(OptimizerKind kind) {
  if (kind == OptimizerKind::kSgd) return {"momentum_buffer"};
  return {"exp_avg", "exp_avg_sq"};
}

Optimiser::Optimiser(const OptimizerSettings& settings, const Parameters& parameters, const Device& device)
    : moments(moment_names(settings.kind).size()), settings_(settings), parameters_(parameters) {
  const FlatLayout& layout = parameters.layout();
  for (Array& moment : moments) moment = Array(device, DType::kFloat32, layout.parameter_rows, FlatLayout::kColumns);
  std::vector<float> decay(layout.parameter_rows);
  for (size_t index = 0; index < layout.rows.size(); ++index) {
    if (!decays(parameters.network().entries[index], settings.spare)) continue;
    std::fill_n(decay.begin() + layout.rows[index].begin, layout.rows[index].size(), settings.weight_decay);
  }
  decay_ = to_device(device, decay);
}

void Optimiser::update(double lr, double factor) {
  const kernels::FlatState state{parameters_.weights, parameters_.gradients, moments.front(),
                                 moments.back(),      parameters_.narrowed,  decay_};
  ++updates;
  if (settings_.kind == OptimizerKind::kSgd) {
    kernels::flat_sgd(state, {lr, factor, settings_.momentum});
  } else {
    kernels::flat_adamw(state, {lr, factor, settings_.beta1, settings_.beta2, settings_.eps, updates});
  }
}

}  // namespace throng
