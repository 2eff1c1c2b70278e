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
  // A query without a match has zeros in these lists, so it adds nothing to the sums.
  const auto mean_of = [&](const std::vector<double>& each) {
    return std::accumulate(each.begin(), each.end(), 0.0) / queries;
  };
  metrics["R-precision"] = mean_of(retrieval.r_precision);
  metrics["MAP@R"] = mean_of(retrieval.average_precision_at_r);
  if (!retrieval.average_precision.empty()) metrics["mAP"] = mean_of(retrieval.average_precision);
  return metrics;
}

std::vector<double> cmc_curve(const std::vector<int64_t>& ranks, int64_t length) {
  const auto matched = static_cast<double>(std::ranges::count_if(ranks, [](int64_t rank) { return rank >= 0; }));
  if (matched == 0) return {};
  std::vector<double> curve(length);
  for (const int64_t rank : ranks) {
    if (Range{0, length}.contains(rank)) ++curve[rank];
  }
  std::partial_sum(curve.begin(), curve.end(), curve.begin());
  for (double& share : curve) share /= matched;
  return curve;
}

}  // namespace throng
