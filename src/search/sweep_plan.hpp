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

/// How many rows go from a file to the device at once, through staging memory.
int64_t staged_rows(int64_t dimensions);

/// The bytes that a rank allocates under a plan.
int64_t sweep_bytes(const SweepShape& shape, const SweepPlan& plan);

/// The fastest plan within `budget_bytes`, or failing that the smallest.
SweepPlan plan_sweep(const SweepShape& shape, Space space, int64_t budget_bytes);

}  // namespace throng
