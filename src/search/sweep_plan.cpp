#include "search/sweep_plan.hpp"

#include <algorithm>

#include "core/units.hpp"

namespace throng {
namespace {

/// The screens copy each value of a row in fp32 and in bf16. A tile holds each score in fp32 and in fp64.
constexpr int64_t kScreenBytes = 4 + 2;
constexpr int64_t kScoreBytes = 4 + 8;
constexpr int64_t kNormAndLabelBytes = 16;
/// Long lists of neighbours make the block shorter, so that memory does not grow with k or with the size of a class.
constexpr int64_t kMostCollectorBytes = 64 * kMiB;
constexpr int64_t kSmallestSide = 256;

}  // namespace

int64_t staged_rows(int64_t dimensions) { return std::clamp<int64_t>((int64_t{1} << 19) / dimensions, 1, 4096); }

int64_t sweep_bytes(const SweepShape& shape, const SweepPlan& plan) {
  const int64_t row = shape.dimensions * size_of(shape.type) + kNormAndLabelBytes;
  const int64_t query = row + shape.dimensions * kScreenBytes + shape.bytes_per_query;
  return plan.block_rows * query + plan.block_rows / shape.ranks * row + plan.segment_rows * row +
         plan.tile_columns * (plan.tile_rows * kScoreBytes + shape.dimensions * kScreenBytes) +
         staged_rows(shape.dimensions) * row;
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
  int64_t tile_rows = gpu ? 8192 : 1024;
  int64_t tile_columns = gpu ? 8192 : 2048;
  const SweepPlan resident = sized(4 * tile_columns, shard, tile_rows, tile_columns);
  if (sweep_bytes(shape, resident) <= budget_bytes) return resident;

  // A streamed shard is read once for each block, so the memory is best spent on large blocks. A GPU needs far larger
  // ones than a CPU to hide the time of reading.
  for (int64_t block = gpu ? int64_t{1} << 20 : 4 * tile_columns;; block /= 2) {
    tile_rows = std::min(tile_rows, block);
    tile_columns = std::min(tile_columns, block);
    const SweepPlan streamed = sized(block, tile_columns, tile_rows, tile_columns);
    if (sweep_bytes(shape, streamed) <= budget_bytes || block <= kSmallestSide) return streamed;
  }
}

}  // namespace throng
