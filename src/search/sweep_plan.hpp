// Chooses how a search is divided to fit its memory. No result depends on the choice.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"

namespace throng {

struct SweepPlan {
  int64_t block_rows = 0;    ///< queries in a block; a multiple of the rank count
  int64_t segment_rows = 0;  ///< gallery rows that a rank holds at once; if its shard has more, the shard streams
  int64_t tile_rows = 0;     ///< queries in a tile
  int64_t tile_columns = 0;  ///< gallery rows in a tile
};

struct SweepShape {
  int64_t queries;
  int64_t gallery;
  int64_t dimensions;
  DType type;  ///< of the rows that are scored exactly
  int ranks;
  int64_t bytes_per_query;  ///< what the collectors hold for each query of a block
};

/// What a search takes on a rank.
struct SearchMemory {
  int64_t host_bytes = 0;
  int64_t gpu_bytes = 0;
};

/// The staging memory through which rows go from a file to the device. The host fills one slot while a GPU copies from
/// another. Unless the shard streams, a GPU's slots together hold a rank's share of a block.
struct Staging {
  int64_t slots;
  int64_t rows;  ///< of each slot
  int64_t bytes;
};

Staging plan_staging(const SweepShape& shape, const SweepPlan& plan, Space space);

/// The bytes that a rank allocates in `space` under a plan. A GPU's staging memory is the host's, and so is left out.
int64_t sweep_bytes(const SweepShape& shape, const SweepPlan& plan, Space space);

/// The fastest plan within `budget_bytes`, or failing that the smallest.
SweepPlan plan_sweep(const SweepShape& shape, Space space, int64_t budget_bytes);

}  // namespace throng
