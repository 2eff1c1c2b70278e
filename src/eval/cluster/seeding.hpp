// Where the centroids start. Both ways read all rows once, and refuse one that has no cosine.
#pragma once

#include "eval/cluster/centroid_shard.hpp"
#include "eval/cluster/row_stream.hpp"

namespace throng {

/// Starts at rows of distinct directions: those whose hashes under `seed` are lowest. So neither the ranks nor the
/// order of the rows have a say. Refuses rows that have too few directions. Collective.
void seed_from_rows(const RowStream& rows, uint64_t seed, const Communicator& ranks, CentroidShard& centroids);

/// Starts at the rows of `start`, which has one for each centroid. Collective.
void seed_from(const Embeddings& start, const RowStream& rows, const Communicator& ranks, CentroidShard& centroids);

}  // namespace throng
