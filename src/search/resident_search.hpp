// An exact search by cosine for callers that search many times, and whose rows are in memory. Each rank keeps a shard
// of the gallery on its device, and brings queries of its own. Scores and ties are those of retrieve().
#pragma once

#include <vector>

#include "search/screen.hpp"

namespace throng {

struct ResidentPlan {
  SweepShape shape;
  SweepPlan sweep;  ///< its one segment is the whole shard
  int64_t k;        ///< the length of the lists

  /// The plans of a search, from the fastest to the smallest. No result depends on the choice.
  static std::vector<ResidentPlan> choices(int64_t queries, int64_t gallery, int64_t dimensions, DType type, int64_t k,
                                           int ranks, Space space);
  /// The most queries that a rank brings at once.
  int64_t share_rows() const { return sweep.block_rows / shape.ranks; }
  SearchMemory memory(Space space) const;
};

/// No row is checked: all must have a usable norm (usable_rows.hpp).
class ResidentSearch {
 public:
  ResidentSearch(const ResidentPlan& plan, const Communicator& ranks, const Device& device, Collectives& collectives);

  /// `rows` is [shard rows, dimensions] fp32 on the host, and begins at gallery row `first`. Its row order[i] goes to
  /// place i, so that rows which are searched together can lie side by side.
  void set_shard(Buffer rows, int64_t first, std::vector<int64_t> order);

  /// Finds the k best gallery rows for each of this rank's `queries`, which are [at most a share, dimensions] on the
  /// host. Each rank names the `places` of its own shard that take part, among which `order` must ascend. Returns
  /// [queries, k], best first; a list that is not full ends in Neighbour::kNobody. Collective.
  std::vector<kernels::Neighbour> find(Buffer queries, Range places);

 private:
  struct RowStorage {
    Array values;  ///< [capacity, dimensions] fp32 or fp64
    Array norms;   ///< [capacity] fp64
    Array labels;  ///< [capacity] int64, all negative

    RowStorage(int64_t capacity, const SweepShape& shape, const Device& device);
    kernels::Rows view(Range rows) const;
  };

  kernels::Rows gather_block(Buffer queries, int64_t share);
  std::vector<kernels::Neighbour> merge_across_ranks(int64_t queries, int64_t share);

  ResidentPlan plan_;
  const Communicator& ranks_;
  Collectives& collectives_;
  Array share_;       ///< [share rows, dimensions]: this rank's queries; null on one rank
  RowStorage block_;  ///< all ranks' queries
  RowStorage shard_;
  int64_t first_ = 0;
  std::vector<int64_t> order_;  ///< [shard rows]
  Array lists_;                 ///< [block rows, 2 x k] int64: each query's best places in this rank's shard
  Array staged_lists_;
  Screen screen_;
};

}  // namespace throng
