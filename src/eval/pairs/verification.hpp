// Scores the ten-fold protocol of LFW and similar sets, as insightface does.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <vector>

#include "core/partition.hpp"

namespace throng {

/// The squared distance of two embeddings after normalising each, so in [0, 4]. A zero embedding stays zero.
double squared_distance(std::span<const float> first, std::span<const float> second);

/// The cosine of unit vectors that are so far apart.
constexpr double cosine_at(double squared_distance) { return 1 - squared_distance / 2; }

/// A pair is accepted if its squared distance is below the threshold. Here all thresholds are such distances.
struct FoldAccuracy {
  std::vector<double> folds;       ///< the accuracy on each fold
  std::vector<double> thresholds;  ///< [folds] at which each was scored
  double mean = 0;
  double deviation = 0;  ///< the population standard deviation of `folds`
  double threshold = 0;  ///< the mean of the folds' thresholds
};

/// The pairs of one of `folds`.
Range fold_of(int64_t fold, int64_t folds, int64_t pairs);

/// Scores each of ten contiguous folds at the threshold that is best on the others. With fewer pairs, each is a fold.
FoldAccuracy ten_fold_accuracy(const std::vector<double>& distances, const std::vector<bool>& same);

struct PairOperatingPoint {
  double threshold = 0;
  double tar = 0;
  int64_t false_accepts = 0;
};

/// Whether the list has matches, and enough mismatches that `far` allows one of them to be accepted.
bool can_measure(double far, const std::vector<bool>& same);

/// The highest true accept rate over all pairs at a false accept rate of at most `far`, which is below 1. Nothing
/// unless can_measure(). The threshold lies between two pairs' distances, just short of the nearest mismatch to be
/// rejected.
std::optional<PairOperatingPoint> operating_point(const std::vector<double>& distances, const std::vector<bool>& same,
                                                  double far);

/// Returns `accuracy`, `std`, `pairs`, `threshold`, `auc`, the TAR at each FAR that there are enough impostor pairs
/// for, and `roc`, a few [FAR, TAR] points. With only one kind of pair, `auc` is null and there is no curve.
nlohmann::json verification_metrics(const std::vector<double>& distances, const std::vector<bool>& same);

}  // namespace throng
