// How the ranks share a host's cores. Affinity and a container's quota both limit them. All of these are collective.
#pragma once

#include "comm/communicator.hpp"

namespace throng {

/// How many cores are this rank's: OMP_NUM_THREADS if set, else those it may run on, shared fairly with the ranks of
/// `node` that may run on them too.
int cores_of_rank(const Communicator& node);

/// How many the ranks of `node` may use between them.
int cores_of_node(const Communicator& node);

/// Whether that is too few anywhere for each rank's `threads`. Nodes that are containers on one machine count together.
bool threads_outnumber_cores(const Communicator& world, int threads);

}  // namespace throng
