#include "kernels/flat_update.hpp"

#include <cmath>

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

/// weight = rule(element, weight, gradient, decay)
template <class T, class Rule>
void update_as(const char* label, const FlatState& state, const Rule& rule) {
  const int width = static_cast<int>(state.weights.columns);
  float* weights = state.weights.as<float>();
  float* gradients = state.gradients.as<float>();
  const float* decays = state.decay.as<float>();
  T* narrowed = state.narrowed.size() > 0 ? state.narrowed.as<T>() : nullptr;
  for_each_row(
      label, state.weights.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const int64_t start = row * width;
        const float decay = decays[row];
        lanes.each(width, [&](int j) {
          weights[start + j] = rule(start + j, weights[start + j], gradients[start + j], decay);
          gradients[start + j] = 0;
        });
        if (narrowed != nullptr) lanes.each(width, [&](int j) { narrowed[start + j] = narrow<T>(weights[start + j]); });
      });
}

template <class Rule>
void update(const char* label, const FlatState& state, const Rule& rule) {
  with_float_type(state.narrowed.type, [&]<class T>(T) { update_as<T>(label, state, rule); });
}

}  // namespace

void flat_sgd(const FlatState& state, const FlatStep& step) {
  float* velocities = state.momentum.as<float>();
  const auto lr = static_cast<float>(step.lr);
  const auto factor = static_cast<float>(step.factor);
  const auto momentum = static_cast<float>(step.momentum);
  update(
      "backbone: SGD", state, KOKKOS_LAMBDA(int64_t at, float weight, float gradient, float decay) {
        const float velocity = momentum * velocities[at] + (factor * gradient + decay * weight);
        velocities[at] = velocity;
        return weight - lr * velocity;
      });
}

void flat_adamw(const FlatState& state, const FlatStep& step) {
  float* firsts = state.momentum.as<float>();
  float* seconds = state.second_moment.as<float>();
  const auto lr = static_cast<float>(step.lr);
  const auto factor = static_cast<float>(step.factor);
  const auto first_rate = static_cast<float>(1 - step.momentum);
  const auto second_rate = static_cast<float>(1 - step.beta2);
  const auto eps = static_cast<float>(step.eps);
  const auto stride = static_cast<float>(step.lr / (1 - std::pow(step.momentum, step.count)));
  const auto unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, step.count)));
  update(
      "backbone: AdamW", state, KOKKOS_LAMBDA(int64_t at, float weight, float gradient, float decay) {
        const float scaled = factor * gradient;
        const float first = firsts[at] + first_rate * (scaled - firsts[at]);
        const float second = seconds[at] + second_rate * (scaled * scaled - seconds[at]);
        firsts[at] = first;
        seconds[at] = second;
        return weight * (1 - lr * decay) - stride * first / (sqrtf(second) * unbias + eps);
      });
}

void move_statistics(const Buffer& running, const Buffer& batch, double rate) {
  float* to = running.as<float>();
  const float* from = batch.as<float>();
  const auto share = static_cast<float>(rate);
  for_each(
      "backbone: running statistics", running.size(), KOKKOS_LAMBDA(int64_t i) { to[i] += share * (from[i] - to[i]); });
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
