#include "kernels/network/flat_update.hpp"

#include <cmath>

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

/// The step's values in fp32, as they apply to one row.
struct Rates {
  float lr;
  float factor;  ///< multiplies the gradient
  float stride;  ///< lr with the bias correction of Adam's first moment
  float decay;
  float unbias;  ///< AdamBias::root_of_second
};

/// Adam's bias for each row. A row that was locked for a while has younger moments than the others.
class RowBias {
 public:
  RowBias(const FlatState& state, const FlatStep& step)
      : usual_(step.bias), late_by_(state.late_by.as<int32_t>()), beta1_(step.momentum), beta2_(step.beta2) {}

  KOKKOS_INLINE_FUNCTION AdamBias operator()(int64_t row) const {
    if (usual_ == nullptr) return {};
    return late_by_[row] == 0 ? *usual_ : after(beta1_, beta2_, usual_->count - late_by_[row]);
  }

  KOKKOS_INLINE_FUNCTION static AdamBias after(double beta1, double beta2, int64_t count) {
    const auto updates = static_cast<double>(count);
    return {1 - pow(beta1, updates), static_cast<float>(1 / sqrt(1 - pow(beta2, updates))), count};
  }

 private:
  const AdamBias* usual_;
  const int32_t* late_by_;
  double beta1_;
  double beta2_;
};

/// Sets every weight to rule(row, element, weight, gradient, rates).
template <class T, class Rule>
void update_as(const char* label, const FlatState& state, const FlatStep& step, const Rule& rule) {
  const int width = static_cast<int>(state.weights.columns);
  float* weights = state.weights.as<float>();
  float* gradients = state.gradients.as<float>();
  const float* decays = state.decay.as<float>();
  T* narrowed = state.narrowed.size() > 0 ? state.narrowed.as<T>() : nullptr;
  const StepValues* values = step.values;
  const float* rate_factors = state.rate_factors.as<float>();
  const RowBias bias_of(state, step);
  for_each_row(
      label, state.weights.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const int64_t start = row * width;
        const AdamBias bias = bias_of(row);
        const double lr = values->lr * rate_factors[row];
        const Rates rates{static_cast<float>(lr), static_cast<float>(values->gradient_factor),
                          static_cast<float>(lr / bias.first), decays[row], bias.root_of_second};
        lanes.each(width, [&](int j) {
          weights[start + j] = rule(row, start + j, weights[start + j], gradients[start + j], rates);
          gradients[start + j] = 0;
        });
        if (narrowed != nullptr) lanes.each(width, [&](int j) { narrowed[start + j] = narrow<T>(weights[start + j]); });
      });
}

template <class Rule>
void update(const char* label, const FlatState& state, const FlatStep& step, const Rule& rule) {
  with_float_type(state.narrowed.type, [&]<class T>(T) { update_as<T>(label, state, step, rule); });
}

/// Adam's moments, and the direction in which they point.
class AdamMoments {
 public:
  AdamMoments(const FlatState& state, const FlatStep& step)
      : firsts_(state.momentum.as<float>()),
        seconds_(state.second_moment.as<float>()),
        first_rate_(static_cast<float>(1 - step.momentum)),
        second_rate_(static_cast<float>(1 - step.beta2)),
        eps_(static_cast<float>(step.eps)) {}

  /// Takes the gradient into an element's moments, and returns `stride` x first / sqrt(second). The first moment's bias
  /// correction belongs in `stride`.
  KOKKOS_INLINE_FUNCTION float advance(int64_t at, float gradient, float factor, float stride, float unbias) const {
    const float scaled = factor * gradient;
    const float first = firsts_[at] + first_rate_ * (scaled - firsts_[at]);
    const float second = seconds_[at] + second_rate_ * (scaled * scaled - seconds_[at]);
    firsts_[at] = first;
    seconds_[at] = second;
    return stride * first / (sqrtf(second) * unbias + eps_);
  }

 private:
  float* firsts_;
  float* seconds_;
  float first_rate_;
  float second_rate_;
  float eps_;
};

/// Gives the rows of each tensor rule(|weights|, |gradients|, decay), or 1 if either norm is 0. The order of the sums
/// depends only on the shapes, so every rank gets the same bits.
template <class Rule>
void set_trust_ratios(const FlatState& state, const TrustRatios& trust, const Rule& rule) {
  const int width = static_cast<int>(state.weights.columns);
  const auto weights = matrix<const float>(state.weights);
  const auto gradients = matrix<const float>(state.gradients);
  const auto squares = matrix<float>(trust.squares);
  for_each_row(
      "backbone: squares of rows", state.weights.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const float* weight = &weights(row, 0);
        const float* gradient = &gradients(row, 0);
        const float of_weights = lanes.sum(width, [&](int j) { return weight[j] * weight[j]; });
        const float of_gradients = lanes.sum(width, [&](int j) { return gradient[j] * gradient[j]; });
        lanes.once([&] {
          squares(row, 0) = of_weights;
          squares(row, 1) = of_gradients;
        });
      });
  const auto tensors = matrix<const int32_t>(trust.tensors);
  const float* decays = state.decay.as<float>();
  float* ratios = trust.ratios.as<float>();
  for_each_row(
      "backbone: trust ratios", trust.tensors.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t tensor) {
        const int first = tensors(tensor, 0);
        const int rows = tensors(tensor, 1) - first;
        const float weight_norm = sqrtf(lanes.sum(rows, [&](int j) { return squares(first + j, 0); }));
        const float gradient_norm = sqrtf(lanes.sum(rows, [&](int j) { return squares(first + j, 1); }));
        const float ratio = weight_norm > 0 && gradient_norm > 0 ? rule(weight_norm, gradient_norm, decays[first]) : 1;
        lanes.each(rows, [&](int j) { ratios[first + j] = ratio; });
      });
}

}  // namespace

AdamBias adam_bias(double beta1, double beta2, int64_t count) { return RowBias::after(beta1, beta2, count); }

void flat_sgd(const FlatState& state, const FlatStep& step) {
  float* velocities = state.momentum.as<float>();
  const auto momentum = static_cast<float>(step.momentum);
  update(
      "backbone: SGD", state, step,
      KOKKOS_LAMBDA(int64_t /*row*/, int64_t at, float weight, float gradient, const Rates& rates) {
        const float velocity = momentum * velocities[at] + (rates.factor * gradient + rates.decay * weight);
        velocities[at] = velocity;
        return weight - rates.lr * velocity;
      });
}

void flat_adamw(const FlatState& state, const FlatStep& step) {
  const AdamMoments moments(state, step);
  update(
      "backbone: AdamW", state, step,
      KOKKOS_LAMBDA(int64_t /*row*/, int64_t at, float weight, float gradient, const Rates& rates) {
        return weight * (1 - rates.lr * rates.decay) -
               moments.advance(at, gradient, rates.factor, rates.stride, rates.unbias);
      });
}

void flat_lars(const FlatState& state, const FlatStep& step, const TrustRatios& trust) {
  float* velocities = state.momentum.as<float>();
  const float* ratios = trust.ratios.as<float>();
  const StepValues* values = step.values;
  const auto momentum = static_cast<float>(step.momentum);
  const auto coefficient = static_cast<float>(step.trust);
  set_trust_ratios(
      state, trust, KOKKOS_LAMBDA(float weight_norm, float gradient_norm, float decay) {
        const auto factor = static_cast<float>(values->gradient_factor);
        return coefficient * weight_norm / (factor * gradient_norm + decay * weight_norm + 1e-8F);
      });
  update(
      "backbone: LARS", state, step,
      KOKKOS_LAMBDA(int64_t row, int64_t at, float weight, float gradient, const Rates& rates) {
        const float velocity =
            momentum * velocities[at] + ratios[row] * (rates.factor * gradient + rates.decay * weight);
        velocities[at] = velocity;
        return weight - rates.lr * velocity;
      });
}

void flat_lamb(const FlatState& state, const FlatStep& step, const TrustRatios& trust) {
  // The ratio needs the norm of the whole step, so the step first takes the gradient's place.
  const AdamMoments moments(state, step);
  const int width = static_cast<int>(state.weights.columns);
  const float* weights = state.weights.as<float>();
  const float* decays = state.decay.as<float>();
  float* steps = state.gradients.as<float>();
  const StepValues* values = step.values;
  const RowBias bias_of(state, step);
  for_each_row(
      "backbone: LAMB's moments", state.weights.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const float decay = decays[row];
        const AdamBias bias = bias_of(row);
        const auto stride = static_cast<float>(1 / bias.first);
        const float unbias = bias.root_of_second;
        const auto factor = static_cast<float>(values->gradient_factor);
        lanes.each(width, [&](int j) {
          const int64_t at = row * width + j;
          steps[at] = moments.advance(at, steps[at], factor, stride, unbias) + decay * weights[at];
        });
      });
  set_trust_ratios(
      state, trust,
      KOKKOS_LAMBDA(float weight_norm, float step_norm, float /*decay*/) { return weight_norm / step_norm; });
  const float* ratios = trust.ratios.as<float>();
  update(
      "backbone: LAMB", state, step,
      KOKKOS_LAMBDA(int64_t row, int64_t /*at*/, float weight, float direction, const Rates& rates) {
        return weight - rates.lr * ratios[row] * direction;
      });
}

void move_statistics(const Buffer& running, const Buffer& batch, double rate) {
  float* to = running.as<float>();
  const float* from = batch.as<float>();
  const auto share = static_cast<float>(rate);
  for_each(
      "backbone: running statistics", running.size(), KOKKOS_LAMBDA(int64_t i) { to[i] += share * (from[i] - to[i]); });
}

void exchange_values(const Buffer& one, const Buffer& other) {
  float* first = one.as<float>();
  float* second = other.as<float>();
  for_each(
      "backbone: exchange", one.size(), KOKKOS_LAMBDA(int64_t i) {
        const float kept = first[i];
        first[i] = second[i];
        second[i] = kept;
      });
}

void guarded_squared_norm(const Buffer& values, const Buffer& guarded, const Buffer& scratch, const Buffer& out) {
  constexpr int64_t kRowsTogether = 32;
  const int64_t blocks = ceil_div(values.rows, kRowsTogether);
  const int64_t stretch = kRowsTogether * values.columns;
  const int64_t size = values.size();
  const float* all = values.as<float>();
  float* partial = scratch.as<float>();
  for_each_row(
      "backbone: squares", blocks, KOKKOS_LAMBDA(const Lanes& lanes, int64_t block) {
        const float* mine = all + block * stretch;
        const int count = static_cast<int>(smaller(stretch, size - block * stretch));
        const float sum = lanes.sum(count, [&](int j) { return mine[j] * mine[j]; });
        lanes.once([&] { partial[block] = sum; });
      });
  const float* others = guarded.as<float>();
  const int other_count = static_cast<int>(guarded.size());
  float* result = out.as<float>();
  for_each_row(
      "backbone: squared norm", 1, KOKKOS_LAMBDA(const Lanes& lanes, int64_t /*row*/) {
        const float sum = lanes.sum(static_cast<int>(blocks), [&](int j) { return partial[j]; });
        const float zero_or_nan = lanes.sum(other_count, [&](int j) { return others[j] * 0.0F; });
        lanes.once([&] { *result = sum + zero_or_nan; });
      });
}

}  // namespace throng::kernels
