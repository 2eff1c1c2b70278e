// The order in which an epoch visits a packed data set. It depends on the seed, the epoch and the window, and never on
// the ranks.
#pragma once

#include <cstdint>
#include <vector>

#include "core/random.hpp"
#include "plan/block_table.hpp"

namespace throng {

/// Blocks that are read together, and whose images are shuffled among each other.
struct Window {
  int64_t epoch = 0;
  std::vector<int64_t> blocks;  ///< rising
  Range positions;              ///< in the epoch
  Permutation shuffle{1, {}};

  /// Where in the epoch the `index`-th image of the blocks comes.
  int64_t position_of(int64_t index) const { return positions.begin + shuffle(index); }
};

/// Permutes the shards and the blocks in each, and cuts that sequence into windows. Keeps no table of its own.
class SampleOrder {
 public:
  /// A window weighs at most `window_bytes`, unless it is one block. `table` must outlive this.
  SampleOrder(const BlockTable& table, uint64_t seed, int64_t window_bytes, int64_t epoch);

  /// The windows in turn. After an epoch's last comes the next epoch's first.
  Window next();

 private:
  int64_t shard() const;
  int64_t block() const;
  void advance();

  const BlockTable& table_;
  uint64_t seed_;
  int64_t window_bytes_;
  int64_t epoch_;
  int64_t shards_done_ = 0;
  int64_t blocks_done_ = 0;  ///< of the present shard
  int64_t position_ = 0;
};

}  // namespace throng
