// Verification over every pair of a labelled set, without storing the scores.
#pragma once

#include <vector>

#include "search/sweep.hpp"

namespace throng {

struct OperatingPoint {
  double far;
  double tar;        ///< the highest at a false accept rate of at most `far`
  double threshold;  ///< accepting the pairs that reach it gives that
};

struct AllPairs {
  int64_t genuine = 0;
  int64_t impostors = 0;
  std::vector<OperatingPoint> points;  ///< for each of kReportedFars; none unless there are both kinds of pair
};

/// Within one set each pair counts once. Each pass over the product narrows a histogram around every threshold, until
/// no genuine pair shares the threshold's bin: mostly two passes, and four at most. Scores that differ by less than
/// 2^-55 of the largest possible count as equal. Collective.
AllPairs score_all_pairs(const Search& search, SweepOptions options);

}  // namespace throng
