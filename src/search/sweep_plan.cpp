#include "search/sweep_plan.hpp"

#include <algorithm>

#include "core/units.hpp"

namespace throng {
namespace {

/// A tile holds each score in fp32 and in fp64.
constexpr int64_t kScoreBytes = 4 + 8;
/// A row's norm, label and camera.
constexpr int64_t kRowNumberBytes = 24;
/// Long lists of neighbours make the block shorter, so that memory does not grow with k or with the size of a class.
constexpr int64_t kMostCollectorBytes = 64 * kMiB;
constexpr int64_t kSmallestSide = 256;
/// A GPU's tiles shrink to this side before its shard streams.
constexpr int64_t kSmallestResidentGpuSide = 2048;
constexpr int64_t kGpuSlots = 2;
constexpr int64_t kGpuSlotBytes = 32 * kMiB;

int64_t row_bytes(const SweepShape& shape) { return shape.dimensions * size_of(shape.type) + kRowNumberBytes; }

/// The screens copy each value of a row in fp32 and in bf16, and on a CPU also in int8.
int64_t screen_bytes(const SweepShape& shape, Space space) {
  return shape.dimensions * (4 + 2 + (space == Space::kHost ? 1 : 0));
}

int64_t most_staged_rows(const SweepShape& shape, Space space) {
  if (space == Space::kHost) return std::clamp<int64_t>((int64_t{1} << 19) / shape.dimensions, 1, 4096);
  return std::max<int64_t>(kGpuSlotBytes / (shape.dimensions * size_of(shape.type)), 1);
}

}  // namespace

Staging plan_staging(const SweepShape& shape, const SweepPlan& plan, Space space) {
  const int64_t most = most_staged_rows(shape, space);
  if (space == Space::kHost) return {1, most, most * row_bytes(shape)};
  const int64_t rows = std::min(most, std::max(plan.block_rows, plan.segment_rows));
  return {kGpuSlots, rows, kGpuSlots * rows * row_bytes(shape)};
}

int64_t sweep_bytes(const SweepShape& shape, const SweepPlan& plan, Space space) {
  const int64_t row = row_bytes(shape);
  const int64_t query = row + screen_bytes(shape, space) + shape.bytes_per_query;
  return plan.block_rows * query + plan.block_rows / shape.ranks * row + plan.segment_rows * row +
         plan.tile_columns * (plan.tile_rows * kScoreBytes + screen_bytes(shape, space)) +
         (space == Space::kHost ? plan_staging(shape, plan, space).bytes : 0);
}

SweepPlan plan_sweep(const SweepShape& shape, Space space, int64_t budget_bytes) {
  const bool gpu = space == Space::kCuda;
  const int64_t shard = Partition(shape.gallery, shape.ranks).largest();
  const int64_t most_queries = std::clamp<int64_t>(
      (gpu ? 16 : 1) * kMostCollectorBytes / std::max<int64_t>(shape.bytes_per_query, 1), 1, shape.queries);
  const auto sized = [&](int64_t block, int64_t segment, int64_t tile_rows, int64_t tile_columns) {
    block = ceil_div(std::min(block, most_queries), shape.ranks) * shape.ranks;
    segment = std::min(segment, shard);
    return SweepPlan{block, segment, std::min(tile_rows, block), std::min(tile_columns, segment)};
  };
  const auto fits = [&](const SweepPlan& plan) { return sweep_bytes(shape, plan, space) <= budget_bytes; };
  const int64_t tile_rows = gpu ? 8192 : 1024;
  const int64_t tile_columns = gpu ? 8192 : 2048;
  const int64_t most_staged = gpu ? shape.ranks * kGpuSlots * most_staged_rows(shape, space) : shape.queries;
  for (int64_t side = tile_columns; side >= (gpu ? kSmallestResidentGpuSide : tile_columns); side /= 2) {
    const SweepPlan resident = sized(std::min(4 * side, most_staged), shard, std::min(tile_rows, side), side);
    if (fits(resident)) return resident;
  }

  // A streamed shard is read once for each block, so the memory is best spent on large blocks. A GPU needs far larger
  // ones than a CPU to hide the time of reading.
  for (int64_t block = gpu ? int64_t{1} << 20 : 4 * tile_columns;; block /= 2) {
    const int64_t side = std::min(tile_columns, gpu ? std::max(block / 4, kSmallestSide) : block);
    const SweepPlan streamed = sized(block, side, std::min(tile_rows, side), side);
    if (fits(streamed) || block <= kSmallestSide) return streamed;
  }
}

}  // namespace throng
