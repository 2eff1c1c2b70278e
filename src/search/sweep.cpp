#include "search/sweep.hpp"

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "search/usable_rows.hpp"

namespace throng {
namespace {

/// An allowance for the memory that BLAS, MPI and HDF5 allocate during the search.
constexpr int64_t kLibraryBytes = 48 * kMiB;
/// int8 leaves the most pairs in doubt, and a narrow tile keeps their gallery rows in the cache.
constexpr int64_t kInt8TileColumns = 1024;

SweepShape shape_of(const Search& search, int64_t bytes_per_query) {
  const DType type = search.queries.needs_fp64() || search.gallery.needs_fp64() ? DType::kFloat64 : DType::kFloat32;
  return {search.queries.rows(), search.gallery.rows(), search.queries.dimensions(), type,
          search.ranks.size(),   bytes_per_query};
}

SweepPlan choose_plan(const Search& search, const SweepOptions& options, const SweepShape& shape, int64_t other_bytes) {
  if (options.plan) return *options.plan;
  const int64_t budget = (options.room_bytes ? *options.room_bytes : spare_bytes(search, options)) - other_bytes;
  const SweepPlan plan = plan_sweep(shape, search.device.space, budget);
  const int64_t needed = sweep_bytes(shape, plan, search.device.space);
  if (options.memory_bytes > 0 && needed > budget) {
    log_warning(
        "a rank needs about {} for this search, which is more than the {} given. It goes on in the least memory.",
        format_bytes(options.memory_bytes - budget + needed), format_bytes(options.memory_bytes));
  }
  return plan;
}

}  // namespace

int64_t spare_bytes(const Communicator& ranks, const Device& device, int64_t memory_bytes) {
  const bool on_host = device.space == Space::kHost;
  const int ranks_on_node = ranks.node().size();
  const int64_t limit =
      memory_bytes > 0 ? memory_bytes : memory_limit_bytes(device) / (on_host ? ranks_on_node : 1) / 4 * 3;
  const int64_t taken = (on_host ? resident_bytes() : peak_bytes(device)) + kLibraryBytes;
  return ranks.all_reduce(limit - taken, Reduction::kMin);
}

int64_t spare_bytes(const Search& search, const SweepOptions& options) {
  return spare_bytes(search.ranks, search.device, options.memory_bytes);
}

Sweep::RowStorage::RowStorage(int64_t capacity, DType type, const Search& search)
    : values(search.device, type, capacity, search.queries.dimensions()),
      norms(search.device, DType::kFloat64, capacity),
      labels(search.device, DType::kInt64, capacity),
      cameras(search.queries.has_cameras() ? Array(search.device, DType::kInt64, capacity) : Array()) {}

void Sweep::RowStorage::set_range(Range range) {
  rows.values = values.first(range.size());
  rows.norms = norms.first(range.size());
  rows.labels = labels.first(range.size());
  if (cameras.data != nullptr) rows.cameras = cameras.first(range.size());
  rows.first = range.begin;
}

Sweep::Sweep(const Search& search, const SweepOptions& options, int64_t bytes_per_query, int64_t other_bytes)
    : search_(search),
      shape_(shape_of(search, bytes_per_query)),
      plan_(choose_plan(search, options, shape_, other_bytes)),
      uploader_(plan_staging(shape_, plan_, search.device.space), shape_.dimensions, shape_.type, search.device),
      share_(plan_.block_rows / search.ranks.size(), shape_.type, search),
      block_(plan_.block_rows, shape_.type, search),
      segment_(plan_.segment_rows, shape_.type, search),
      screen_(options.screen.value_or(fastest_screen(search.device.space, shape_.dimensions)), plan_, shape_.dimensions,
              search.device, search.collectives) {
  require(search.collectives.size() == search.ranks.size() && search.collectives.rank() == search.ranks.rank(),
          "a search's collectives must be over its ranks");
  require(search.queries.dimensions() == search.gallery.dimensions(), "both sides must have the same dimensions");
  require(search.queries.has_cameras() == search.gallery.has_cameras(), "both sides or neither must have cameras");
  require(plan_.block_rows % search.ranks.size() == 0, "a block's rows must be a multiple of the rank count");
  block_.rows.cosine = segment_.rows.cosine = options.cosine;
  if (!search.same_set()) block_.rows.largest_norm = check_rows(search.queries, block_);
  segment_.rows.largest_norm = check_rows(search.gallery, segment_);
  if (search.same_set()) block_.rows.largest_norm = segment_.rows.largest_norm;
}

/// Refuses a row whose norm is unusable, and returns the largest norm of the side. Collective.
double Sweep::check_rows(const Embeddings& side, RowStorage& storage) {
  double largest = kSmallestNorm;
  search_.ranks.agree([&] {
    const Range mine = Partition(side.rows(), search_.ranks.size())[search_.ranks.rank()];
    for (const Range rows : chunks(mine, storage.values.rows)) {
      load(side, rows, storage);
      const std::vector<double> norms = to_vector<double>(storage.rows.norms);
      for (int64_t i = 0; i < rows.size(); ++i) {
        if (!(norms[i] <= kLargestNorm) || (storage.rows.cosine && norms[i] < kSmallestNorm))
          refuse_row(side, rows.begin + i, "Remove the row, or use --metric dot.");
        largest = std::max(largest, norms[i]);
      }
    }
  });
  return search_.ranks.all_reduce(largest, Reduction::kMax);
}

void Sweep::load(const Embeddings& side, Range rows, RowStorage& to) {
  to.set_range(rows);
  uploader_.upload(side, rows, to.values, to.labels, to.cameras);
  kernels::measure_norms(to.rows);
}

Range Sweep::share_of(Range block, int rank) const {
  const int ranks = search_.ranks.size();
  return Partition(ceil_div(block.size(), ranks) * ranks, ranks)[rank].intersect({0, block.size()});
}

void Sweep::load_share(Range block) {
  if (block == shared_block_) return;
  const Range rows = share_of(block, search_.ranks.rank()).shifted(block.begin);
  uploader_.upload(search_.queries, rows, share_.values, share_.labels, share_.cameras);
  shared_block_ = block;
}

const kernels::Rows& Sweep::load_block(Range block) {
  load_share(block);
  const int64_t share = share_of(block, 0).size();
  const int64_t padded = share * search_.ranks.size();
  Collectives& collectives = search_.collectives;
  collectives.wait(collectives.all_gather(share_.values.first(share), block_.values.first(padded)));
  collectives.wait(collectives.all_gather(share_.labels.first(share), block_.labels.first(padded)));
  if (search_.queries.has_cameras()) {
    collectives.wait(collectives.all_gather(share_.cameras.first(share), block_.cameras.first(padded)));
  }
  block_.set_range(block);
  kernels::measure_norms(block_.rows);
  screen_.set_queries(block_.rows);
  return block_.rows;
}

void Sweep::finish_block(Range block) {
  const Range next{block.end, std::min(block.end + plan_.block_rows, search_.queries.rows())};
  if (!next.empty()) load_share(next);
  screen_.wait_and_adapt();
}

const kernels::Rows& Sweep::load_block_alone(Range rows) {
  load(search_.queries, rows, block_);
  screen_.set_queries(block_.rows);
  return block_.rows;
}

void Sweep::for_each_segment(const std::function<void(const kernels::Rows& segment)>& visit) {
  for (const Range rows : chunks(search_.shard(), plan_.segment_rows)) {
    if (segment_.rows.range() != rows) load(search_.gallery, rows, segment_);
    visit(segment_.rows);
    beat();
  }
}

void Sweep::for_each_tile(const Screen::Collect& collect, int64_t first_row) {
  const int64_t width = screen_.starts_in_int8() ? std::min(plan_.tile_columns, kInt8TileColumns) : plan_.tile_columns;
  for (const Range rows : chunks(search_.shard(), plan_.segment_rows)) {
    const Range wanted = rows.intersect({first_row, rows.end});
    if (wanted.empty()) continue;
    if (segment_.rows.range() != rows) load(search_.gallery, rows, segment_);
    for (const Range columns : chunks(wanted.shifted(-rows.begin), width)) {
      screen_.scan(segment_.rows.slice(columns), search_.same_set(), collect);
      beat();
    }
  }
}

}  // namespace throng
