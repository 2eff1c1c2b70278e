// Computes the metrics of a search. A "rank" here is a place in a sorted list of results, and not an MPI rank.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "search/retrieval.hpp"

namespace throng {

/// Returns R@1, R@5, R@10, R@`k`, MRR, mean_rank and median_rank over the `queries` that have a match, or nulls if none
/// has. `ranks` count from 0 and the results from 1, and the median is rounded down, as in open_clip.
nlohmann::json rank_metrics(const std::vector<int64_t>& ranks, int64_t k);

/// Returns rank_metrics() of the queries, and R-precision and MAP@R if the search computed them.
nlohmann::json query_metrics(const Retrieval& retrieval, int64_t k);

}  // namespace throng
