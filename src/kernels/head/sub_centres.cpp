#include "kernels/head/sub_centres.hpp"

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

template <class Cosine>
void pool(Buffer cosines, const TileTargets& tile_targets, Buffer highest, Buffer winners) {
  const auto ins = matrix<const Cosine>(cosines);
  const auto targets = matrix<const int32_t>(tile_targets.targets);
  const auto target_rows = matrix<const int32_t>(tile_targets.centre_rows);
  const auto outs = matrix<Cosine>(highest);
  const auto chosen = matrix<uint8_t>(winners);
  const Range slots = tile_targets.slots;
  const int tile = static_cast<int>(highest.columns);
  const int sub_centres = static_cast<int>(cosines.columns / tile);
  for_each_row(
      "pool_sub_centres", cosines.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const int classes = tile;  // a copy that no store of a byte can alias
        const Cosine* first = &ins(row, 0);
        Cosine* best = &outs(row, 0);
        uint8_t* winner = &chosen(row, 0);
        lanes.each(classes, [&](int j) {
          best[j] = first[j];
          winner[j] = 0;
        });
        for (int k = 1; k < sub_centres; ++k) {
          const Cosine* in = first + k * classes;
          lanes.each(classes, [&](int j) {
            const Cosine cosine = in[j];
            const Cosine before = best[j];
            const bool wins = widen(cosine) > widen(before);
            best[j] = wins ? cosine : before;
            winner[j] = larger(winner[j], static_cast<uint8_t>(wins ? k : 0));
          });
        }
        const int32_t target = targets(row, 0);
        if (!slots.contains(target)) return;
        lanes.once([&] { winner[target - slots.begin] = static_cast<uint8_t>(target_rows(row, 0) % sub_centres); });
      });
}

template <class Value>
void spread_out(Buffer values, Buffer winners, Buffer spread) {
  const auto ins = matrix<const Value>(values);
  const auto chosen = matrix<const uint8_t>(winners);
  const auto outs = matrix<Value>(spread);
  const bool is_by_row = values.rows > 1;
  const int tile = static_cast<int>(winners.columns);
  const int sub_centres = static_cast<int>(spread.columns / tile);
  for_each_row(
      "spread_to_winners", spread.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const Value* in = &ins(is_by_row ? row : 0, 0);
        const uint8_t* winner = &chosen(row, 0);
        for (int k = 0; k < sub_centres; ++k) {
          Value* out = &outs(row, k * tile);
          lanes.each(tile, [&](int j) {
            const Value value = in[j];
            out[j] = winner[j] == k ? value : Value{};
          });
        }
      });
}

}  // namespace

void list_sub_centres(Buffer class_rows, int64_t tile, int64_t sub_centres, Buffer rows) {
  const auto classes = matrix<const int32_t>(class_rows);
  const auto out = matrix<int32_t>(rows);
  for_each(
      "list_sub_centres", rows.rows, KOKKOS_LAMBDA(int64_t place) {
        const int64_t class_row = classes(place / (tile * sub_centres) * tile + place % tile, 0);
        out(place, 0) = class_row < 0 ? -1 : static_cast<int32_t>(class_row * sub_centres + place / tile % sub_centres);
      });
}

void pool_sub_centres(Buffer cosines, const TileTargets& targets, Buffer highest, Buffer winners) {
  with_float_type(cosines.type, [&](auto value) { pool<decltype(value)>(cosines, targets, highest, winners); });
}

void spread_to_winners(Buffer values, Buffer winners, Buffer spread) {
  with_float_type(spread.type, [&](auto value) { spread_out<decltype(value)>(values, winners, spread); });
}

void add_winners_logits(const Softmax* softmax, const Samples& samples, Buffer winner_sums) {
  const auto partials = matrix<float>(samples.partials);
  const auto units = matrix<const float>(samples.unit_embeddings);
  const auto sums = matrix<const float>(winner_sums);
  const int width = static_cast<int>(winner_sums.columns);
  for_each_row(
      "add_winners_logits", winner_sums.rows, KOKKOS_LAMBDA(const Lanes& lanes, int64_t row) {
        const float* unit = &units(row, 0);
        const float* sum = &sums(row, 0);
        const float logits = softmax->scale * lanes.sum(width, [&](int j) { return unit[j] * sum[j]; });
        lanes.once([&] { partials(row, kLogitSum) += logits; });
      });
}

}  // namespace throng::kernels
