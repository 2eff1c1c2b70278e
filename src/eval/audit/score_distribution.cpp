#include "eval/audit/score_distribution.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace throng::audit {
namespace {

constexpr double kBinWidth = (ScoreDistribution::kHighest - ScoreDistribution::kLowest) / ScoreDistribution::kBins;

double bins_below(double score) {
  return std::clamp<double>((score - ScoreDistribution::kLowest) / kBinWidth, 0, ScoreDistribution::kBins);
}

}  // namespace

void ScoreDistribution::add(double score) {
  if (!std::isnan(score)) ++counts_[std::min(static_cast<int64_t>(bins_below(score)) + 1, kBins)];
}

void ScoreDistribution::sum_over(const Communicator& ranks) {
  ranks.all_reduce(host_buffer(counts_), Reduction::kSum);
  std::partial_sum(counts_.begin(), counts_.end(), counts_.begin());
}

int64_t ScoreDistribution::count_below(double score) const { return counts_[std::llround(bins_below(score))]; }

double ScoreDistribution::share_below(double score) const {
  return static_cast<double>(count_below(score)) / static_cast<double>(std::max<int64_t>(count(), 1));
}

double ScoreDistribution::quantile(double share) const {
  const int64_t wanted = std::max<int64_t>(std::llround(share * static_cast<double>(count())), 1);
  return kLowest + kBinWidth * static_cast<double>(std::ranges::lower_bound(counts_, wanted) - counts_.begin());
}

std::vector<double> ScoreDistribution::coarse(double low, double high, int64_t bins) const {
  const auto below_edge = [&](int64_t edge) { return count_below(low + (high - low) * edge / bins); };
  std::vector<double> counts(bins);
  for (int64_t bin = 0; bin < bins; ++bin) counts[bin] = static_cast<double>(below_edge(bin + 1) - below_edge(bin));
  return counts;
}

}  // namespace throng::audit
