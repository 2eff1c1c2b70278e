#include "eval/pairs/scored_pairs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "formats/tables/csv_writer.hpp"

namespace throng {

ScoredPairs::ScoredPairs(std::string name, const PairSet& set, std::vector<double> distances,
                         const std::vector<double>& fars)
    : name(std::move(name)),
      set(set),
      distances(std::move(distances)),
      accuracy(ten_fold_accuracy(this->distances, set.list().same)) {
  for (const double far : fars) rates.push_back({far, operating_point(this->distances, set.list().same, far)});
}

const RateResult* ScoredPairs::judging_rate() const {
  const auto rate = std::ranges::find_if(rates, [](const RateResult& one) { return one.point.has_value(); });
  return rate == rates.end() ? nullptr : &*rate;
}

int64_t ScoredPairs::fold_of_pair(int64_t pair) const {
  int64_t fold = 0;
  while (fold_of(fold, std::ssize(accuracy.folds), std::ssize(distances)).end <= pair) ++fold;
  return fold;
}

double ScoredPairs::threshold(int64_t pair) const {
  const RateResult* rate = judging_rate();
  return rate != nullptr ? rate->point->threshold : accuracy.thresholds[fold_of_pair(pair)];
}

std::string why_not_measurable(double far, const std::vector<bool>& same) {
  const int64_t mismatches = std::ranges::count(same, false);
  if (mismatches == std::ssize(same)) return "it has no matches";
  return fmt::format("that takes at least {:.0f} mismatches, and it has {}", std::ceil(1 / far * (1 - 1e-15)),
                     mismatches);
}

void write_pair_table(const std::vector<ScoredPairs>& sets, const Path& path) {
  CsvWriter table(path, {"set", "fold", "first", "second", "same", "cosine", "threshold_cosine", "verdict"});
  for (const ScoredPairs& scored : sets) {
    const PairList& list = scored.set.list();
    for (int64_t pair = 0; pair < std::ssize(list.pairs); ++pair) {
      const auto [first, second] = list.pairs[pair];
      const std::string verdict =
          fmt::format("{}_{}", !scored.is_wrong(pair), scored.is_accepted(pair) ? "accept" : "reject");
      table.add({scored.name, scored.fold_of_pair(pair) + 1, list.names[first], list.names[second],
                 list.same[pair] ? 1 : 0, cosine_at(scored.distances[pair]), cosine_at(scored.threshold(pair)),
                 verdict});
    }
  }
  table.close();
}

}  // namespace throng
