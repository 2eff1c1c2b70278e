// The distribution of a score over all ranks, from which thresholds are read.
#pragma once

#include <vector>

#include "comm/communicator.hpp"
#include "core/partition.hpp"

namespace throng::audit {

/// Counts cosines, or differences of two, in fine bins.
class ScoreDistribution {
 public:
  static constexpr double kLowest = -2;
  static constexpr double kHighest = 2;
  static constexpr int64_t kBins = 1 << 16;
  /// A few bins. Scores that are closer than this are not told apart.
  static constexpr double kResolution = 4 * (kHighest - kLowest) / kBins;

  /// NaN is left out.
  void add(double score);
  /// Collective. Call it once, between the last add() and the first question.
  void sum_over(const Communicator& ranks);

  int64_t count() const { return counts_.back(); }
  /// To the nearest bin's edge.
  int64_t count_below(double score) const;
  double share_below(double score) const;
  /// The lowest edge of a bin below which `share` of the scores lie. There must be some.
  double quantile(double share) const;
  /// The counts in `bins` equal bins from `low` to `high`.
  std::vector<double> coarse(double low, double high, int64_t bins) const;

 private:
  /// [bins + 1] At first, element i + 1 counts bin i. After sum_over(), element i counts all below bin i.
  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins + 1);
};

}  // namespace throng::audit
