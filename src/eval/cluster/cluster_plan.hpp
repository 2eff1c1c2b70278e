// Plans a clustering's memory. It grows with a rank's share of the centroids, and not with the rows.
#pragma once

#include "search/embeddings.hpp"
#include "search/resident_search.hpp"

namespace throng {

struct ClusterPlan {
  ResidentPlan search;
  int64_t sorting_bytes = 0;  ///< for comparing the clusters with the rows' labels
  SearchMemory memory;        ///< all that a rank allocates
};

/// The fastest plan that fits. `memory_bytes` is the most that a rank may hold on the device that computes, or 0 for
/// what that has to spare. Throws an InputError if nothing fits. Collective.
ClusterPlan plan_clustering(const Embeddings& rows, int64_t centroids, int64_t memory_bytes, const Communicator& ranks,
                            const Device& device);

}  // namespace throng
