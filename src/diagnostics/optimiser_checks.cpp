#include "diagnostics/optimiser_checks.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.hpp"
#include "optim/optimiser.hpp"

namespace throng {
namespace {

constexpr int64_t kSteps = 4;

using Values = std::vector<double>;

double norm_of(const Values& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

/// One tensor under PyTorch's SGD or AdamW, or timm's LARS or LAMB.
class PlainOptimiser {
 public:
  /// A tensor that is `spared` has neither weight decay nor a trust ratio.
  PlainOptimiser(const OptimizerSettings& settings, Values start, bool spared)
      : weights(std::move(start)),
        settings_(settings),
        decay_(spared ? 0 : settings.weight_decay),
        first_(weights.size()),
        second_(weights.size()) {}

  void update(const Values& gradient, double lr) {
    ++updates_;
    const Values step = keeps_adam_moments(settings_.kind) ? adam_step(gradient) : momentum_step(gradient);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= lr * step[i];
  }

  Values weights;

 private:
  bool is_scaled() const { return uses_trust_ratios(settings_.kind) && decay_ > 0 && norm_of(weights) > 0; }

  Values momentum_step(const Values& gradient) {
    const double size = norm_of(weights);
    const double ratio = is_scaled() ? settings_.trust * size / (norm_of(gradient) + decay_ * size) : 1;
    for (size_t i = 0; i < weights.size(); ++i) {
      first_[i] = settings_.momentum * first_[i] + ratio * (gradient[i] + decay_ * weights[i]);
    }
    return first_;
  }

  Values adam_step(const Values& gradient) {
    Values step(weights.size());
    for (size_t i = 0; i < weights.size(); ++i) {
      first_[i] = settings_.beta1 * first_[i] + (1 - settings_.beta1) * gradient[i];
      second_[i] = settings_.beta2 * second_[i] + (1 - settings_.beta2) * gradient[i] * gradient[i];
      const double mean = first_[i] / (1 - std::pow(settings_.beta1, updates_));
      const double square = second_[i] / (1 - std::pow(settings_.beta2, updates_));
      step[i] = mean / (std::sqrt(square) + settings_.eps) + decay_ * weights[i];
    }
    const double ratio = is_scaled() ? norm_of(weights) / norm_of(step) : 1;
    for (double& value : step) value *= ratio;
    return step;
  }

  OptimizerSettings settings_;
  double decay_;
  Values first_;
  Values second_;
  int64_t updates_ = 0;
};

/// The large one has more rows of the flat arrays than a GPU's team has threads, and none ends with a row.
std::vector<Entry> some_entries() {
  constexpr Initial kRandom{Initial::Kind::kNormal, 0.5};
  return {{.name = "a large matrix", .shape = {201, 190}, .initial = kRandom},
          {.name = "a vector", .shape = {300}, .initial = kRandom},
          {.name = "a small matrix", .shape = {3, 5}, .initial = kRandom},
          {.name = "a matrix of zeros", .shape = {7, 9}}};
}

Values difference(Values values, const Values& start) {
  std::ranges::transform(values, start, values.begin(), std::minus<>());
  return values;
}

template <class T>
bool is_rounded_copy(const Parameters& parameters) {
  return std::ranges::equal(to_vector<T>(parameters.narrowed), to_vector<float>(parameters.weights), {}, {}, narrow<T>);
}

Finding check_optimiser(const char* name, OptimizerKind kind, DType narrowed, const Device& device) {
  // Each setting is far enough from its default, and from doing nothing, for a wrong use of it to show.
  const OptimizerSettings settings{.kind = kind,
                                   .trust = 0.3,
                                   .momentum = 0.8,
                                   .beta1 = 0.7,
                                   .beta2 = 0.95,
                                   .eps = 0.05,
                                   .weight_decay = 0.2,
                                   .spare = SparedFromDecay::kVectors};
  const std::vector<Entry> entries = some_entries();
  const int count = static_cast<int>(entries.size());
  Parameters parameters(entries, narrowed, device, Parameters::Use::kTraining);
  parameters.initialise(/*seed=*/1);
  Optimiser optimiser(settings, parameters, device);
  std::vector<Values> starts;
  std::vector<PlainOptimiser> plain;
  for (int entry = 0; entry < count; ++entry) {
    starts.push_back(to_vector<double>(parameters.value(entry)));
    plain.emplace_back(settings, starts.back(), /*spared=*/entries[entry].shape.size() == 1);
  }

  Comparisons comparisons(name);
  StepInputs inputs(device);
  for (int64_t step = 1; step <= kSteps; ++step) {
    const auto number = static_cast<double>(step);
    const StepValues values{.step = step, .lr = 0.1 / number, .gradient_factor = 0.2 * number};
    for (int entry = 0; entry < count; ++entry) {
      const Random random(1, entries[entry].name, step);
      Values gradient(entries[entry].size());
      for (int64_t i = 0; i < std::ssize(gradient); ++i) gradient[i] = random.normal(i);
      copy(host_buffer(gradient), parameters.total(entry));
      for (double& value : gradient) value *= values.gradient_factor;
      plain[entry].update(gradient, values.lr);
    }
    inputs.set(values);
    optimiser.update(inputs);
    comparisons.add("the gradients, which an update clears", norm_of(to_vector<double>(parameters.gradients)), 0);
  }

  for (int entry = 0; entry < count; ++entry) {
    const Values moved = difference(to_vector<double>(parameters.value(entry)), starts[entry]);
    comparisons.add("the steps of " + entries[entry].name,
                    relative_error(moved, difference(plain[entry].weights, starts[entry])), 2e-5);
  }
  const bool rounded =
      narrowed == DType::kBFloat16 ? is_rounded_copy<BFloat16>(parameters) : is_rounded_copy<Float16>(parameters);
  return rounded ? comparisons.finding() : Finding{name, "the 16-bit weights are not the fp32 ones, rounded"};
}

}  // namespace

std::vector<Finding> check_optimisers(const Device& device) {
  return {check_optimiser("SGD", OptimizerKind::kSgd, DType::kBFloat16, device),
          check_optimiser("AdamW", OptimizerKind::kAdamW, DType::kFloat16, device),
          check_optimiser("LARS", OptimizerKind::kLars, DType::kFloat16, device),
          check_optimiser("LAMB", OptimizerKind::kLamb, DType::kBFloat16, device)};
}

}  // namespace throng
