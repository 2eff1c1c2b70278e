// The figures that sum up a search.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "search/retrieval.hpp"

namespace throng {

/// R@1, R@5, R@10, R@`k`, MRR, mean_rank and median_rank, over the `queries` that have a match; null if none has. Ranks
/// count from 1 here, and the median is rounded down, as in open_clip.
nlohmann::json rank_metrics(const std::vector<int64_t>& ranks, int64_t k);

/// Those of the queries, with R-precision and MAP@R if the search found them.
nlohmann::json query_metrics(const Retrieval& retrieval, int64_t k);

}  // namespace throng
