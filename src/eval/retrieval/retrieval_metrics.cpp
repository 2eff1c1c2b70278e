#include "eval/retrieval/retrieval_metrics.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

namespace throng {

nlohmann::json rank_metrics(const std::vector<int64_t>& ranks, int64_t k) {
  std::vector<int64_t> sorted;
  std::ranges::copy_if(ranks, std::back_inserter(sorted), [](int64_t rank) { return rank >= 0; });
  std::ranges::sort(sorted);
  const auto mean_of = [&](const auto& value) -> nlohmann::json {
    if (sorted.empty()) return nullptr;
    double sum = 0;
    for (const int64_t rank : sorted) sum += value(static_cast<double>(rank));
    return sum / static_cast<double>(sorted.size());
  };
  nlohmann::json metrics{{"queries", sorted.size()},
                         {"MRR", mean_of([](double rank) { return 1 / (rank + 1); })},
                         {"mean_rank", mean_of([](double rank) { return rank + 1; })},
                         {"median_rank", nullptr}};
  if (!sorted.empty()) metrics["median_rank"] = (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2 + 1;
  for (const int64_t within : {int64_t{1}, int64_t{5}, int64_t{10}, k}) {
    metrics["R@" + std::to_string(within)] =
        mean_of([&](double rank) { return rank < static_cast<double>(within) ? 1 : 0; });
  }
  return metrics;
}

nlohmann::json query_metrics(const Retrieval& retrieval, int64_t k) {
  nlohmann::json metrics = rank_metrics(retrieval.ranks, k);
  const double queries = metrics["queries"];
  if (retrieval.r_precision.empty() || queries == 0) return metrics;
  // A query without a match has zeros in both lists, so it adds nothing to the sums.
  metrics["R-precision"] = std::accumulate(retrieval.r_precision.begin(), retrieval.r_precision.end(), 0.0) / queries;
  metrics["MAP@R"] =
      std::accumulate(retrieval.average_precision.begin(), retrieval.average_precision.end(), 0.0) / queries;
  return metrics;
}

}  // namespace throng
