#include "kernels/head/centres.hpp"

#include <cfloat>
#include <type_traits>

#include "core/prefetch.hpp"
#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

template <class Visitor>
void with_state_type(DType type, Visitor visit) {
  type == DType::kBFloat16 ? visit(BFloat16{}) : visit(float{});
}

/// 32 random bits for a column, in 32-bit arithmetic so that they cost little in a vector loop.
KOKKOS_INLINE_FUNCTION uint32_t noise(uint32_t key, int column) {
  uint32_t bits = key + static_cast<uint32_t>(column) * 0x9E3779B9U;
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6BU;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35U;
  return bits ^ (bits >> 16);
}

/// Rounds up with a chance equal to the remainder, so that steps below bf16's resolution still count on average.
template <class State>
KOKKOS_INLINE_FUNCTION State stored(float value, uint32_t random_bits) {
  if constexpr (std::is_same_v<State, float>) {
    return value;
  } else {
    return static_cast<BFloat16>((reinterpret_bits<uint32_t>(value) + (random_bits & 0xFFFFU)) >> 16);
  }
}

/// A row, read as it stands now.
template <class State>
struct Row {
  State* weights;
  State* moments;
  float ww, wm, mw, mm;

  KOKKOS_INLINE_FUNCTION float weight(int j) const { return ww * widen(weights[j]) + wm * widen(moments[j]); }
  KOKKOS_INLINE_FUNCTION float moment(int j) const { return mw * widen(weights[j]) + mm * widen(moments[j]); }
};

template <class State>
struct StoredRows {
  Matrix<State> weights;
  Matrix<State> moments;
  Matrix<int32_t> since;
  Matrix<const float> table;
  int width;
  int64_t first_row;
  bool normalised;

  explicit StoredRows(const Centres& centres)
      : weights(matrix<State>(centres.weights)),
        moments(matrix<State>(centres.momentum)),
        since(matrix<int32_t>(centres.idle_since)),
        table(matrix<const float>(centres.idle_table)),
        width(static_cast<int>(centres.weights.columns)),
        first_row(centres.first_row),
        normalised(centres.normalised) {}

  KOKKOS_INLINE_FUNCTION Row<State> operator[](int64_t row) const {
    const float* idle = &table(since(row, 0), 0);
    return {&weights(row, 0), &moments(row, 0), idle[0], idle[1], idle[2], idle[3]};
  }

  /// Sampled rows lie apart, so a CPU would wait for each. This asks for the one that `list` names soon after `slot`.
  /// It does most good once the slot's own row has arrived.
  KOKKOS_INLINE_FUNCTION void prefetch_after(const Matrix<const int32_t>& list, int64_t slot) const {
    const int64_t later = slot + 2;
    if (later >= static_cast<int64_t>(list.extent(0)) || list(later, 0) < 0) return;
    prefetch_into_l2(&weights(list(later, 0), 0), width);
    prefetch_into_l2(&moments(list(later, 0), 0), width);
  }

  KOKKOS_INLINE_FUNCTION float inverse_length(const Lanes& lanes, const Row<State>& row) const {
    if (!normalised) return 1;
    return 1 / larger(sqrtf(lanes.sum(width, [&](int j) { return row.weight(j) * row.weight(j); })), 1e-12F);
  }
};

KOKKOS_INLINE_FUNCTION uint64_t sum_of_quarters(uint64_t word) {
  return (word & 0xFFFFU) + ((word >> 16) & 0xFFFFU) + ((word >> 32) & 0xFFFFU) + (word >> 48);
}

template <class State>
void initialise(const Centres& centres, int dimensions, Random random) {
  const StoredRows<State> all(centres);
  for_each_row(
      "initialise_centres", centres.weights.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const Random numbers = random.fork(all.first_row + row);
        State* weights = &all.weights(row, 0);
        lanes.each(dimensions, [&](int j) {
          const uint64_t sum = sum_of_quarters(numbers.bits(2 * j)) + sum_of_quarters(numbers.bits(2 * j + 1));
          const float deviation_of_sum = 53509.92F;  // 65536 sqrt(8 / 12)
          weights[j] = narrow<State>(static_cast<float>(static_cast<int32_t>(sum) - 4 * 65535) *
                                     (kInitialDeviation / deviation_of_sum));
        });
      });
}

template <class State, class Out>
void gather(const Centres& centres, Buffer rows, Buffer result) {
  const StoredRows<State> all(centres);
  const auto list = matrix<const int32_t>(rows);
  const auto outs = matrix<Out>(result);
  for_each_row(
      "gather_centres", rows.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t slot) {
        Out* out = &outs(slot, 0);
        if (list(slot, 0) < 0) return lanes.each(all.width, [&](int j) { out[j] = Out{}; });
        const Row<State> row = all[list(slot, 0)];
        const float factor = all.inverse_length(lanes, row);
        all.prefetch_after(list, slot);
        lanes.each(all.width, [&](int j) { out[j] = narrow<Out>(row.weight(j) * factor); });
      });
}

template <class State>
void find_nearest(const Centres& centres, int sub_centres, Buffer class_rows, Buffer embeddings, Buffer rows) {
  const StoredRows<State> all(centres);
  const auto classes = matrix<const int32_t>(class_rows);
  const auto raws = matrix<const float>(embeddings);
  const auto outs = matrix<int32_t>(rows);
  for_each_row(
      "nearest_sub_centres", rows.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t sample) {
        const int32_t first = classes(sample, 0) * sub_centres;
        if (first < 0) return lanes.once([&] { outs(sample, 0) = -1; });
        const float* raw = &raws(sample, 0);
        int32_t nearest = first;
        float highest = -FLT_MAX;
        for (int32_t index = first; index < first + sub_centres; ++index) {
          const Row<State> row = all[index];
          const float dot = lanes.sum(all.width, [&](int j) { return raw[j] * row.weight(j); });
          const float along = dot * all.inverse_length(lanes, row);
          nearest = along > highest ? index : nearest;
          highest = larger(along, highest);
        }
        lanes.once([&] { outs(sample, 0) = nearest; });
      });
}

template <class State, class Gradient>
void update(const Centres& centres, Buffer rows, Buffer gradient, const CentreUpdate* settings) {
  const StoredRows<State> all(centres);
  const bool adam = centres.variance.size() > 0;
  const auto variances = matrix<State>(adam ? centres.variance : centres.momentum);
  const auto list = matrix<const int32_t>(rows);
  const auto gradients = matrix<const Gradient>(gradient);
  for_each_row(
      "update_centres", rows.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t slot) {
        const int64_t index = list(slot, 0);
        if (index < 0) return;
        const CentreUpdate step = *settings;
        const auto lr = static_cast<float>(step.values->lr * step.lr_factor);
        const Row<State> row = all[index];
        const Gradient* given = &gradients(slot, 0);
        // Through the normalisation: the part along the centre drops out, and the rest is divided by the length.
        const float inverse = all.inverse_length(lanes, row);
        all.prefetch_after(list, slot);
        const float dot =
            all.normalised ? lanes.sum(all.width, [&](int j) { return widen(given[j]) * row.weight(j); }) : 0;
        const float along = dot * inverse * inverse;
        const float factor = step.gradient_factor * inverse;
        const uint64_t key = step.rounding.bits(all.first_row + index);
        if (adam) {
          State* variance = &variances(index, 0);
          lanes.each(all.width, [&](int j) {
            const float weight = row.weight(j);
            const float slope = (widen(given[j]) - along * weight) * factor;
            const float first = step.momentum * row.moment(j) + (1 - step.momentum) * slope;
            const float second = step.beta2 * widen(variance[j]) + (1 - step.beta2) * slope * slope;
            const float direction = first * step.first_correction / (sqrtf(second * step.second_correction) + step.eps);
            const uint32_t bits = noise(static_cast<uint32_t>(key), j);
            row.weights[j] = stored<State>(weight - lr * (direction + step.weight_decay * weight), bits);
            row.moments[j] = stored<State>(first, bits >> 16);
            variance[j] = stored<State>(second, noise(static_cast<uint32_t>(key >> 32), j));
          });
        } else {
          lanes.each(all.width, [&](int j) {
            const float weight = row.weight(j);
            const float slope = (widen(given[j]) - along * weight) * factor + step.weight_decay * weight;
            const float moment = step.momentum * row.moment(j) + slope;
            const uint32_t bits = noise(static_cast<uint32_t>(key), j);
            row.weights[j] = stored<State>(weight - lr * moment, bits);
            row.moments[j] = stored<State>(moment, bits >> 16);
          });
        }
        lanes.once([&] { all.since(index, 0) = step.idle_since; });
      });
}

template <class State>
void catch_up(const Centres& centres, Random rounding) {
  const StoredRows<State> all(centres);
  for_each_row(
      "catch_up_centres", centres.weights.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t index) {
        const Row<State> row = all[index];
        const auto key = static_cast<uint32_t>(rounding.bits(all.first_row + index));
        lanes.each(all.width, [&](int j) {
          const float weight = row.weight(j);
          const float moment = row.moment(j);
          const uint32_t bits = noise(key, j);
          row.weights[j] = stored<State>(weight, bits);
          row.moments[j] = stored<State>(moment, bits >> 16);
        });
        lanes.once([&] { all.since(index, 0) = 0; });
      });
}

template <class State>
void flag_blown(const Centres& centres, Buffer flag) {
  const StoredRows<State> all(centres);
  int32_t* is_blown = flag.as<int32_t>();
  for_each_row(
      "flag_blown_centres", centres.weights.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const State* weights = &all.weights(row, 0);
        const float squared_length = lanes.sum(all.width, [&](int j) { return widen(weights[j]) * widen(weights[j]); });
        if (squared_length <= FLT_MAX) return;
        lanes.once([&] { *is_blown = 1; });  // rows may race, but all write the same
      });
}

}  // namespace

void initialise_centres(const Centres& centres, int64_t dimensions, Random random) {
  with_state_type(centres.weights.type,
                  [&](auto state) { initialise<decltype(state)>(centres, static_cast<int>(dimensions), random); });
}

void gather_centres(const Centres& centres, Buffer rows, Buffer out) {
  with_state_type(centres.weights.type, [&](auto state) {
    with_float_type(out.type, [&](auto value) { gather<decltype(state), decltype(value)>(centres, rows, out); });
  });
}

void nearest_sub_centres(const Centres& centres, int64_t sub_centres, Buffer class_rows, Buffer embeddings,
                         Buffer rows) {
  with_state_type(centres.weights.type, [&](auto state) {
    find_nearest<decltype(state)>(centres, static_cast<int>(sub_centres), class_rows, embeddings, rows);
  });
}

void update_centres(const Centres& centres, Buffer rows, Buffer gradient, const CentreUpdate* step) {
  with_state_type(centres.weights.type, [&](auto state) {
    with_float_type(gradient.type,
                    [&](auto value) { update<decltype(state), decltype(value)>(centres, rows, gradient, step); });
  });
}

void catch_up_centres(const Centres& centres, Random rounding) {
  with_state_type(centres.weights.type, [&](auto state) { catch_up<decltype(state)>(centres, rounding); });
}

void flag_blown_centres(const Centres& centres, Buffer flag) {
  with_state_type(centres.weights.type, [&](auto state) { flag_blown<decltype(state)>(centres, flag); });
}

}  // namespace throng::kernels
