// Finds the true accept rate at fixed false accept rates over every pair of a labelled set, without storing scores.
#pragma once

#include <span>
#include <vector>

#include "search/sweep.hpp"

namespace throng {

struct OperatingPoint {
  double far;        ///< false accept rate
  double tar;        ///< the highest true accept rate at a false accept rate of at most `far`
  double threshold;  ///< accepting the pairs that score at least this gives `tar`
};

struct AllPairs {
  int64_t genuine = 0;  ///< pairs with the same label
  int64_t impostors = 0;
  std::vector<OperatingPoint> points;  ///< for each of kReportedFars; none unless there are both kinds of pair
  std::vector<OperatingPoint> chosen;  ///< likewise, for each rate that was asked for
  ScreenCounts tiles{};                ///< how many tiles each kind of screen formed, over all ranks
};

/// Within one set each pair counts once. Each sweep over all pairs narrows a histogram around every threshold, until no
/// genuine pair shares the threshold's bin: usually two sweeps, and four at most. Scores that differ by less than 2^-55
/// of the largest possible score count as equal. Collective.
AllPairs score_all_pairs(const Search& search, SweepOptions options, std::span<const double> chosen_fars = {});

}  // namespace throng
