// Decides which ranks open each of a window's shards, and which blocks each of them reads.
//
// The ranks are split into "teams" of consecutive ranks. Shards go to the teams in turn, and only a shard's team opens
// it, so the number of opens grows with the bytes read and not with the ranks. A team is large enough to read a shard
// in one round, and grows to as many as 16 ranks if a window has too few shards to keep all ranks busy. None of this
// changes the order of the samples, which SampleOrder decides.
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

/// The sum of BlockTable::weight() over all blocks: the bytes of memory that the whole data set would take.
int64_t total_weight(const BlockTable& table);

/// One rank's part in a read that its whole team makes together.
struct ShardRead {
  int64_t shard = 0;
  std::span<const int64_t> blocks;  ///< the window's blocks that this rank reads, which may be none
  int64_t first_index = 0;          ///< the index of their first image among the window's images
};

/// The reads that a rank makes before all ranks exchange what they have read.
using ReadRound = std::vector<ShardRead>;

class ReadSchedule {
 public:
  /// `table` must outlive this.
  ReadSchedule(const BlockTable& table, int64_t window_bytes, int ranks, int rank);

  /// The number of this rank's team.
  int team() const { return static_cast<int>(teams_.owner(rank_)); }

  /// Returns this rank's rounds for the next window. All ranks get the same number of rounds, and a team's ranks get
  /// the same shards in the same order. The result points into `window`.
  std::vector<ReadRound> deal(const Window& window);

 private:
  const BlockTable& table_;
  Partition teams_;  ///< the ranks of each team
  int rank_;
  int64_t next_team_ = 0;
};

}  // namespace throng
