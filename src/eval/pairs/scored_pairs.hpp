// What `throng verify` has found for each pair of a set, and the table and the page that show it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/pairs/pair_set.hpp"
#include "eval/pairs/verification.hpp"

namespace throng {

struct RateResult {
  double far = 0;
  std::optional<PairOperatingPoint> point;  ///< nothing if the set cannot measure this rate
};

/// The same on every rank. `set` must outlive it.
struct ScoredPairs {
  /// `fars` are the false accept rates that the user has asked for.
  ScoredPairs(std::string name, const PairSet& set, std::vector<double> distances, const std::vector<double>& fars);

  /// Verdicts are given at the first rate that the set can measure. Null if there is none: each fold is then judged at
  /// its own threshold, as for the accuracy.
  const RateResult* judging_rate() const;
  /// From 0.
  int64_t fold_of_pair(int64_t pair) const;
  /// The squared distance below which `pair` is accepted.
  double threshold(int64_t pair) const;
  bool is_accepted(int64_t pair) const { return distances[pair] < threshold(pair); }
  bool is_wrong(int64_t pair) const { return is_accepted(pair) != set.list().same[pair]; }

  std::string name;
  const PairSet& set;
  std::vector<double> distances;  ///< [pairs] squared
  FoldAccuracy accuracy;
  std::vector<RateResult> rates;
};

/// Says why a list with these flags cannot measure `far`, without a full stop.
std::string why_not_measurable(double far, const std::vector<bool>& same);

/// Writes a row for each pair of each set. Call it on one rank.
void write_pair_table(const std::vector<ScoredPairs>& sets, const Path& path);

}  // namespace throng
