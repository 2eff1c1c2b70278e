// Computes the metrics of a search. A "rank" here is a place in a sorted list of results, and not an MPI rank.
#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "search/retrieval.hpp"

namespace throng {

/// Returns R@1, R@5, R@10, R@`k`, MRR, mean_rank and median_rank over the `queries` that have a match, or nulls if none
/// has. `ranks` count from 0 and the results from 1, and the median is rounded down, as in open_clip.
nlohmann::json rank_metrics(const std::vector<int64_t>& ranks, int64_t k);

/// Returns rank_metrics() of the queries, and R-precision, MAP@R and mAP if the search computed them.
nlohmann::json query_metrics(const Retrieval& retrieval, int64_t k);

/// The k of the R@k that papers on re-identification and In-Shop give.
constexpr std::array<int64_t, 7> kPublishedRanks{1, 5, 10, 20, 30, 40, 50};

/// [length] The cumulative matching characteristic, R@1 to R@`length`, over the queries that have a match. Empty if
/// none has.
std::vector<double> cmc_curve(const std::vector<int64_t>& ranks, int64_t length);

}  // namespace throng
