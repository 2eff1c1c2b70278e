#include "search/resident_search.hpp"

#include <algorithm>

#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng {
namespace {

using kernels::Neighbour;

/// An entry is held where it is collected, and three times on the host: staged, received and merged.
constexpr int64_t kBytesPerEntry = 4 * sizeof(Neighbour);
constexpr int64_t kSmallestSide = 128;

/// How many rows of a shard are put in order at once, on their way to the device.
int64_t slab_rows(const ResidentPlan& plan) { return plan.sweep.tile_columns; }

}  // namespace

std::vector<ResidentPlan> ResidentPlan::choices(int64_t queries, int64_t gallery, int64_t dimensions, DType type,
                                                int64_t k, int ranks, Space space) {
  const bool gpu = space == Space::kCuda;
  const SweepShape shape{queries, gallery, dimensions, type, ranks, k * kBytesPerEntry};
  const int64_t shard = Partition(gallery, ranks).largest();
  std::vector<ResidentPlan> plans;
  for (int64_t side = gpu ? 8192 : 2048; side >= kSmallestSide; side /= 2) {
    const int64_t block = ceil_div(std::min(gpu ? 4 * side : side, queries), ranks) * ranks;
    plans.push_back({shape, {block, shard, std::min(gpu ? side : side / 4, block), std::min(side, shard)}, k});
  }
  return plans;
}

SearchMemory ResidentPlan::memory(Space space) const {
  const int64_t order = sweep.segment_rows * size_of(DType::kInt64);
  const int64_t slab = slab_rows(*this) * shape.dimensions * size_of(DType::kFloat32);
  if (space == Space::kHost) return {.host_bytes = order + slab + sweep_bytes(shape, sweep, space)};
  return {.host_bytes = order + slab + sweep.block_rows * shape.bytes_per_query,
          .gpu_bytes = sweep_bytes(shape, sweep, space)};
}

ResidentSearch::RowStorage::RowStorage(int64_t capacity, const SweepShape& shape, const Device& device)
    : values(device, shape.type, capacity, shape.dimensions),
      norms(device, DType::kFloat64, capacity),
      labels(device, DType::kInt64, capacity) {
  fill(labels, -1);
}

kernels::Rows ResidentSearch::RowStorage::view(Range rows) const {
  return {.values = values.slice(rows), .norms = norms.slice(rows), .labels = labels.slice(rows), .first = rows.begin};
}

ResidentSearch::ResidentSearch(const ResidentPlan& plan, const Communicator& ranks, const Device& device,
                               Collectives& collectives)
    : plan_(plan),
      ranks_(ranks),
      collectives_(collectives),
      share_(ranks.size() > 1 ? Array(device, plan.shape.type, plan.share_rows(), plan.shape.dimensions) : Array()),
      block_(plan.sweep.block_rows, plan.shape, device),
      shard_(plan.sweep.segment_rows, plan.shape, device),
      lists_(device, DType::kInt64, plan.sweep.block_rows, 2 * plan.k),
      staged_lists_(Array::staging(device, DType::kInt64, lists_.rows, lists_.columns)),
      screen_(fastest_screen(device.space, plan.shape.dimensions), plan.sweep, plan.shape.dimensions, device,
              collectives) {
  require(plan.shape.ranks == ranks.size() && collectives.size() == ranks.size(),
          "a search's plan and collectives must be for its ranks");
}

void ResidentSearch::set_shard(Buffer rows, int64_t first, std::vector<int64_t> order) {
  first_ = first;
  order_ = std::move(order);
  std::vector<float> slab;
  for (const Range places : chunks({0, std::ssize(order_)}, slab_rows(plan_))) {
    slab.resize(places.size() * rows.columns);
    for (int64_t i = 0; i < places.size(); ++i) {
      std::copy_n(rows.as<float>() + order_[places.begin + i] * rows.columns, rows.columns, &slab[i * rows.columns]);
    }
    copy(host_buffer(slab, rows.columns), shard_.values.slice(places));
  }
  kernels::measure_norms(shard_.view({0, std::ssize(order_)}));
}

std::vector<Neighbour> ResidentSearch::find(Buffer queries, Range places) {
  const int64_t share = ranks_.all_reduce(queries.rows, Reduction::kMax);
  if (share == 0) return {};
  const kernels::Rows block = gather_block(queries, share);
  const Buffer lists = lists_.first(block.size());
  kernels::clear_lists(lists);
  screen_.set_queries(block);
  for (const Range columns : chunks(places, plan_.sweep.tile_columns)) {
    screen_.scan(shard_.view(columns), /*same_set=*/false,
                 [&](const kernels::Tile& tile, Range rows) { kernels::collect_neighbours(tile, lists.slice(rows)); });
    beat();
  }
  queue_copy(lists, staged_lists_.first(lists.rows));
  screen_.wait_and_adapt();
  return merge_across_ranks(queries.rows, share);
}

/// Every rank gives `share` rows. One that has fewer queries adds rows of ones, whose lists nobody reads.
kernels::Rows ResidentSearch::gather_block(Buffer queries, int64_t share) {
  const kernels::Rows block = block_.view({0, share * ranks_.size()});
  if (ranks_.size() == 1) {
    copy(queries, block.values);
  } else {
    copy(queries, share_.first(queries.rows));
    fill(share_.slice({queries.rows, share}), 1);
    collectives_.wait(collectives_.all_gather(share_.first(share), block.values));
  }
  kernels::measure_norms(block);
  return block;
}

/// Sends each list to the rank that brought its query, with gallery rows for places, and keeps the best of all ranks'.
std::vector<Neighbour> ResidentSearch::merge_across_ranks(int64_t queries, int64_t share) {
  const int64_t k = plan_.k;
  const std::span found(reinterpret_cast<Neighbour*>(staged_lists_.as<int64_t>()), share * ranks_.size() * k);
  for (Neighbour& entry : found) {
    if (entry.key != Neighbour::kNobody) entry.key = 2 * (first_ + order_[entry.row()]);
  }
  std::vector<std::byte> received;
  ranks_.all_to_all(std::as_bytes(found), std::vector<int64_t>(ranks_.size(), share * k * sizeof(Neighbour)), received);
  std::ranges::copy(received, std::as_writable_bytes(found).begin());

  std::vector<Neighbour> merged(queries * k);
  std::vector<Neighbour> offered(ranks_.size() * k);
  for (int64_t query = 0; query < queries; ++query) {
    for (int rank = 0; rank < ranks_.size(); ++rank) {
      std::copy_n(&found[(rank * share + query) * k], k, &offered[rank * k]);
    }
    std::ranges::partial_sort_copy(offered, std::span(merged).subspan(query * k, k), &Neighbour::beats);
  }
  return merged;
}

}  // namespace throng
