#include "kernels/head/distillation.hpp"

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

constexpr float kShortest = 1e-12F;
constexpr float kLeastKeptShare = 1e-6F;

KOKKOS_INLINE_FUNCTION float dot(const Lanes& lanes, int width, const float* a, const float* b) {
  return lanes.sum(width, [&](int j) { return a[j] * b[j]; });
}

/// It is a NaN for a row that holds one.
KOKKOS_INLINE_FUNCTION float inverse_length(const Lanes& lanes, int width, const float* row) {
  return 1 / larger(kShortest, sqrtf(dot(lanes, width, row, row)));
}

template <class State>
void store(Buffer values, Buffer chains, Buffer weights) {
  const auto ins = matrix<const float>(values);
  const auto links = matrix<const int32_t>(chains);
  const auto outs = matrix<State>(weights);
  const int width = static_cast<int>(values.columns);
  for_each_row(
      "store_means", values.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t first) {
        if (links(first, 0) < 0) return;
        State* out = &outs(links(first, 0), 0);
        lanes.each(width, [&](int j) {
          float sum = 0;
          float count = 0;
          for (int64_t row = first; row >= 0; row = links(row, 1)) {
            sum += ins(row, j);
            ++count;
          }
          out[j] = narrow<State>(sum / count);
        });
      });
}

}  // namespace

void normalise_rows(Buffer rows) {
  const auto all = matrix<float>(rows);
  const int width = static_cast<int>(rows.columns);
  for_each_row(
      "normalise_rows", rows.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        float* values = &all(row, 0);
        const float factor = inverse_length(lanes, width, values);
        lanes.each(width, [&](int j) { values[j] *= factor; });
      });
}

void add_feature_gradient(const FeatureLoss& samples, float factor, const StepValues* step, Buffer gradient) {
  const auto embeddings = matrix<const float>(samples.embeddings);
  const auto targets = matrix<const float>(samples.targets);
  const auto units = matrix<float>(samples.units);
  const auto losses = matrix<float>(samples.losses);
  const auto gradients = matrix<float>(gradient);
  const int width = static_cast<int>(gradient.columns);
  for_each_row(
      "add_feature_gradient", gradient.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const float* embedding = &embeddings(row, 0);
        const float* target = &targets(row, 0);
        float* unit = &units(row, 0);
        float* out = &gradients(row, 0);
        const float inverse = inverse_length(lanes, width, embedding);
        lanes.each(width, [&](int j) { unit[j] = embedding[j] * inverse; });
        const float cosine = dot(lanes, width, unit, target);
        // Through the normalisation: the part along the embedding drops out, and the rest is divided by its length.
        const float slope = -2 * factor * static_cast<float>(step->loss_scale) * inverse;
        lanes.each(width, [&](int j) { out[j] += slope * (target[j] - cosine * unit[j]); });
        lanes.once([&] { losses(row, 0) = 2 - 2 * cosine; });
      });
}

void move_along(Buffer values, Buffer direction, double rate, const StepValues* step) {
  float* out = values.as<float>();
  const float* in = direction.as<float>();
  for_each(
      "move_along", values.size(), KOKKOS_LAMBDA(int64_t i) { out[i] += static_cast<float>(rate * step->lr) * in[i]; });
}

void newton_schulz_step(Buffer values, Buffer cubed) {
  float* out = values.as<float>();
  const float* in = cubed.as<float>();
  for_each("newton_schulz_step", values.size(), KOKKOS_LAMBDA(int64_t i) { out[i] = 1.5F * out[i] - 0.5F * in[i]; });
}

void join_columns(Buffer left, Buffer right, Buffer joined) {
  const auto lefts = matrix<const float>(left);
  const auto rights = matrix<const float>(right);
  const auto outs = matrix<float>(joined);
  const int width = static_cast<int>(left.columns);
  for_each_row(
      "join_columns", joined.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        lanes.each(width, [&](int j) {
          outs(row, j) = lefts(row, j);
          outs(row, width + j) = rights(row, j);
        });
      });
}

void move_towards_teacher(Buffer joined, Buffer rows, Buffer embeddings, Buffer centres) {
  const auto pairs = matrix<const float>(joined);
  const auto list = matrix<const int32_t>(rows);
  const auto students = matrix<float>(embeddings);
  const auto own_centres = matrix<float>(centres);
  const int width = static_cast<int>(embeddings.columns);
  for_each_row(
      "move_towards_teacher", joined.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const float* student = &pairs(row, 0);
        const float* teacher = &pairs(row, width);
        float* centre = &own_centres(row, 0);
        lanes.each(width, [&](int j) { students(row, j) = student[j]; });
        if (list(row, 0) < 0) return;
        const float to_unit = inverse_length(lanes, width, teacher);
        const float of_student = dot(lanes, width, student, teacher) * to_unit * inverse_length(lanes, width, student);
        const float of_centre = clamped(dot(lanes, width, centre, teacher) * to_unit, kLeastKeptShare, 1.0F);
        const float kept = clamped(of_student * of_centre, kLeastKeptShare, 1.0F);
        lanes.each(width, [&](int j) { centre[j] = kept * centre[j] + (1 - kept) * to_unit * teacher[j]; });
        const float factor = inverse_length(lanes, width, centre);
        lanes.each(width, [&](int j) { centre[j] *= factor; });
      });
}

void store_means(Buffer values, Buffer chains, Buffer weights) {
  (weights.type == DType::kBFloat16 ? store<BFloat16> : store<float>)(values, chains, weights);
}

}  // namespace throng::kernels
