#include "optim/optimiser.hpp"

#include <algorithm>
#include <utility>

#include "core/launches.hpp"
#include "optim/layer_decay.hpp"

namespace throng {
namespace {

/// A frozen entry has no gradient either, so the optimiser passes over it without effect.
bool decays(const Entry& entry, SparedFromDecay spare) {
  if (entry.role != Entry::Role::kTrained) return false;
  if (entry.side == Entry::Side::kNeither) return false;  // decay would outpull the gradient of a bias of -10
  if (spare == SparedFromDecay::kNorms) return entry.group() != ParameterGroup::kNorms;
  return spare == SparedFromDecay::kNone || entry.group() == ParameterGroup::kMatrices;
}

/// Gives each row of the flat parameters the value of its entry.
template <class T, class ByEntry>
std::vector<T> by_row(const Parameters& parameters, const std::vector<ByEntry>& by_entry) {
  const FlatLayout& layout = parameters.layout();
  std::vector<T> values(layout.parameter_rows);
  for (size_t index = 0; index < by_entry.size(); ++index) {
    if (parameters.entries()[index].role == Entry::Role::kStatistic) continue;
    std::fill_n(values.begin() + layout.rows[index].begin, layout.rows[index].size(), static_cast<T>(by_entry[index]));
  }
  return values;
}

}  // namespace

std::vector<std::string> moment_names(OptimizerKind kind) {
  if (!keeps_adam_moments(kind)) return {"momentum_buffer"};
  return {"exp_avg", "exp_avg_sq"};
}

Optimiser::Optimiser(const OptimizerSettings& settings, const Parameters& parameters, const Device& device)
    : moments(moment_names(settings.kind).size()),
      settings_(settings),
      parameters_(parameters),
      bias_(device),
      late_starts_(parameters.entries().size()),
      rate_factors_(
          to_device(device, by_row<float>(parameters, rate_factors(parameters.entries(), settings.layer_decay)))),
      late_by_(device, DType::kInt32, parameters.layout().parameter_rows) {
  const FlatLayout& layout = parameters.layout();
  for (Array& moment : moments) moment = Array(device, DType::kFloat32, layout.parameter_rows, FlatLayout::kColumns);
  std::vector<float> decay(layout.parameter_rows);
  std::vector<int32_t> scaled_tensors;
  for (size_t index = 0; index < layout.rows.size(); ++index) {
    if (!decays(parameters.entries()[index], settings.spare)) continue;
    std::fill_n(decay.begin() + layout.rows[index].begin, layout.rows[index].size(), settings.weight_decay);
    scaled_tensors.push_back(static_cast<int32_t>(layout.rows[index].begin));
    scaled_tensors.push_back(static_cast<int32_t>(layout.rows[index].end));
  }
  decay_ = to_device(device, decay);
  if (!uses_trust_ratios(settings.kind)) return;
  scaled_tensors_ = to_device(device, scaled_tensors, 2);
  row_squares_ = Array(device, DType::kFloat32, layout.parameter_rows, 2);
  trust_ratios_ = to_device(device, std::vector<float>(layout.parameter_rows, 1));
}

void Optimiser::set_late_starts(std::vector<int64_t> late_starts) {
  late_starts_ = std::move(late_starts);
  copy(host_buffer(by_row<int32_t>(parameters_, late_starts_)), late_by_);
}

void Optimiser::update(const StepInputs& inputs) {
  const kernels::FlatState state{parameters_.weights,  parameters_.gradients,
                                 moments.front(),      moments.back(),
                                 parameters_.narrowed, decay_,
                                 rate_factors_,        late_by_};
  const bool adam = keeps_adam_moments(settings_.kind);
  outside_graphs([this, adam] {
    ++updates;
    if (adam) bias_.set(kernels::adam_bias(settings_.beta1, settings_.beta2, updates));
  });
  const kernels::FlatStep step{.values = inputs.on_device(),
                               .momentum = adam ? settings_.beta1 : settings_.momentum,
                               .beta2 = settings_.beta2,
                               .eps = settings_.eps,
                               .bias = adam ? bias_.on_device() : nullptr,
                               .trust = settings_.trust};
  const kernels::TrustRatios trust{scaled_tensors_, row_squares_, trust_ratios_};
  switch (settings_.kind) {
    case OptimizerKind::kSgd:
      return kernels::flat_sgd(state, step);
    case OptimizerKind::kAdamW:
      return kernels::flat_adamw(state, step);
    case OptimizerKind::kLars:
      return kernels::flat_lars(state, step, trust);
    case OptimizerKind::kLamb:
      return kernels::flat_lamb(state, step, trust);
  }
}

}  // namespace throng
