// Which ranks open which of a window's shards, and which blocks each of them reads.
//
// The ranks are cut into teams that are large enough to read one shard in one round, and up to 16 ranks large where a
// window's shards would otherwise leave ranks out. Shards are dealt to the teams in turn, and only a shard's team opens
// it. So the job's opens follow the bytes that it reads, whatever its ranks.
// None of this changes the order of the samples, which is SampleOrder's.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/partition.hpp"
#include "core/units.hpp"
#include "plan/block_table.hpp"
#include "plan/sample_order.hpp"

namespace throng {

/// About the most that a rank reads and sends in a round. A window takes as many rounds as it needs.
constexpr int64_t kRoundBytes = 8 * kMiB;

/// The memory that all of a data set's blocks would take.
int64_t total_weight(const BlockTable& table);

/// One rank's part in a read that its whole team makes together.
struct ShardRead {
  int64_t shard = 0;
  std::span<const int64_t> blocks;  ///< a part of the window's, which may be empty
  int64_t first_index = 0;          ///< of their first image, among the window's images
};

/// The reads that a rank makes before all ranks exchange what they have read.
using ReadRound = std::vector<ShardRead>;

class ReadSchedule {
 public:
  /// `table` must outlive this.
  ReadSchedule(const BlockTable& table, int64_t window_bytes, int ranks, int rank);

  /// The number of this rank's team, which is a run of ranks.
  int team() const { return static_cast<int>(teams_.owner(rank_)); }

  /// This rank's rounds for the next window. Every rank gets as many, and a team's ranks get the same shards in the
  /// same order. The result points into `window`.
  std::vector<ReadRound> deal(const Window& window);

 private:
  const BlockTable& table_;
  Partition teams_;  ///< of the ranks
  int rank_;
  int64_t next_team_ = 0;
};

}  // namespace throng
