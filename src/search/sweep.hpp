// Walks over all pairs of a search. Each rank holds a shard of the gallery, and the queries pass all ranks in blocks.
// If a shard does not fit in memory it "streams": it is read again for each block, one "segment" at a time.
#pragma once

#include <functional>
#include <optional>

#include "comm/collectives.hpp"
#include "search/embeddings.hpp"
#include "search/row_uploader.hpp"
#include "search/screen.hpp"

namespace throng {

struct SweepOptions {
  bool cosine = true;
  int64_t memory_bytes = 0;           ///< the most that a rank may hold in all; 0 takes what the device has to spare
  std::optional<ScreenKind> screen;   ///< the cheapest to use; by default the device's fastest
  std::optional<SweepPlan> plan;      ///< overrides the plan that would be chosen to fit the memory
  std::optional<int64_t> room_bytes;  ///< what the search may allocate; by default spare_bytes()
};

/// The inputs of a search. If both sides are the same object, a query is not compared with its own row.
struct Search {
  const Embeddings& queries;
  const Embeddings& gallery;
  const Communicator& ranks;
  Device device;
  /// Over the same ranks, with nothing under way. A search makes none, since an NCCL communicator takes seconds and
  /// hundreds of MiB.
  Collectives& collectives;

  bool same_set() const { return &queries == &gallery; }
  Range shard() const { return Partition(gallery.rows(), ranks.size())[ranks.rank()]; }
};

/// What a search may allocate now on every rank, within options.memory_bytes or three quarters of the device. A GPU's
/// count includes memory that LibTorch keeps for reuse, so ask before the first of several searches. Collective.
int64_t spare_bytes(const Search& search, const SweepOptions& options);
/// The same before there is a Search. `memory_bytes` is as in SweepOptions.
int64_t spare_bytes(const Communicator& ranks, const Device& device, int64_t memory_bytes);

/// Only finish_block() waits for a GPU, unless the shard streams or a Screen is on trial.
class Sweep {
 public:
  /// Reads this rank's part of both sides once, and refuses rows that cannot be scored, such as those with a NaN. The
  /// plan leaves room for the caller's `bytes_per_query` for each row of a block, and `other_bytes`. Collective.
  Sweep(const Search& search, const SweepOptions& options, int64_t bytes_per_query, int64_t other_bytes);

  const SweepPlan& plan() const { return plan_; }
  bool streams() const {
    return plan_.segment_rows < Partition(search_.gallery.rows(), search_.ranks.size()).largest();
  }
  const Screen& screen() const { return screen_; }
  /// The factor that converts an exact score to the scale of the screened ones.
  double unit() const { return kernels::screen_unit(block_.rows, segment_.rows); }

  std::vector<Range> blocks() const { return chunks({0, search_.queries.rows()}, plan_.block_rows); }
  /// The rows of a block that rank `rank` reads and whose results it merges, counted from the block's start.
  Range share_of(Range block, int rank) const;
  /// Each rank reads its share of a block of queries, and all gather the whole block. Collective.
  const kernels::Rows& load_block(Range block);
  /// Ends a block with the host's wait for the device, after which what was queued to staging memory is there. First it
  /// reads this rank's share of the next block, while a GPU works.
  void finish_block(Range block);
  /// Loads at most a block of queries on this rank alone, without communication.
  const kernels::Rows& load_block_alone(Range rows);

  /// Visits this rank's shard of the gallery, in as few segments as memory allows.
  void for_each_segment(const std::function<void(const kernels::Rows& segment)>& visit);
  /// Gives `collect` the tiles of the loaded block against this rank's gallery rows from `first_row` on.
  void for_each_tile(const Screen::Collect& collect, int64_t first_row = 0);

 private:
  /// Device memory for some rows of the queries or the gallery.
  struct RowStorage {
    Array values;        ///< [capacity, dimensions] fp32 or fp64
    Array norms;         ///< [capacity] fp64
    Array labels;        ///< [capacity] int64
    Array cameras;       ///< [capacity] int64, or null if the search has none
    kernels::Rows rows;  ///< a view of the rows that are loaded now

    RowStorage(int64_t capacity, DType type, const Search& search);
    void set_range(Range range);
  };

  void load_share(Range block);
  void load(const Embeddings& side, Range rows, RowStorage& to);
  double check_rows(const Embeddings& side, RowStorage& storage);

  Search search_;
  SweepShape shape_;
  SweepPlan plan_;
  RowUploader uploader_;
  RowStorage share_;    ///< the queries of a block that this rank reads
  Range shared_block_;  ///< that block
  RowStorage block_;    ///< the whole block of queries, gathered from all ranks
  RowStorage segment_;  ///< gallery rows
  Screen screen_;
};

}  // namespace throng
