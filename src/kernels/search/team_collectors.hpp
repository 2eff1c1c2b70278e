// The collectors of retrieval.hpp in a GPU's shape, with the same results. Those functions hand over to these.
#pragma once

#include "kernels/search/retrieval.hpp"

namespace throng::kernels::teams {

/// Whether the collectors below work on this memory. A build that tests the team loops uses them on a CPU too.
bool work_on(const Buffer& buffer);

// These keep a list sorted, with its best entry first.
void collect_neighbours(const Tile& tile, Buffer lists);
void collect_best_matches(const Rows& queries, const Rows& gallery, bool same_set, Buffer matches);
void merge_lists(Buffer others, Buffer lists);

void count_ahead_in_rows(const Tile& tile, Buffer matches, Buffer ahead);
void count_ahead_in_columns(const Tile& tile, Buffer matches, Buffer ahead);
void count_between_matches(const Tile& tile, Buffer matches, Buffer between);
void count_levels(const Tile& tile, Buffer starts, int shift, Buffer counts);

}  // namespace throng::kernels::teams
