#include "eval/ijb/open_set.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "eval/pairs/roc.hpp"
#include "search/retrieval.hpp"

namespace throng {

std::string tpir_name(double fpir) { return fmt::format("TPIR@FPIR=1e{}", std::lround(std::log10(fpir))); }

nlohmann::json open_set_metrics(const Search& search) {
  // Only one rank gets each probe's best score, and the others keep zero, so the sum over the ranks is exact.
  std::vector<double> best_scores(search.queries.rows());
  const auto keep = [&](const NeighbourLists& lists) {
    std::ranges::copy(lists.scores, best_scores.begin() + lists.queries.begin);
  };
  const Retrieval found = retrieve(
      search,
      {.sweep = {.cosine = false}, .matching = Matching::kLabels, .k = 1, .take = keep, .depth = Depth::kFirstMatch});
  search.ranks.all_reduce(host_buffer(best_scores), Reduction::kSum);

  std::vector<double> mated;
  std::vector<double> non_mated;
  for (size_t probe = 0; probe < best_scores.size(); ++probe) {
    const int64_t ahead_of_mate = found.ranks[probe];
    if (ahead_of_mate < 0) {
      non_mated.push_back(best_scores[probe]);
    } else {  // A probe that is taken for somebody else is missed at every threshold.
      mated.push_back(ahead_of_mate == 0 ? best_scores[probe] : -std::numeric_limits<double>::infinity());
    }
  }

  nlohmann::json metrics{{"gallery", search.gallery.rows()}, {"mated", mated.size()}, {"non_mated", non_mated.size()}};
  for (const double fpir : kReportedFpirs) metrics[tpir_name(fpir)] = nullptr;
  if (mated.empty() || non_mated.empty()) return metrics;
  const Roc roc(std::move(mated), std::move(non_mated));
  for (const double fpir : kReportedFpirs) metrics[tpir_name(fpir)] = roc.tar_within(fpir);
  return metrics;
}

}  // namespace throng
