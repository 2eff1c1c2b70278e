// Scores the ten-fold protocol of LFW and similar sets, as insightface does.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <vector>

namespace throng {

/// The squared distance of two embeddings after normalising each, so in [0, 4]. A zero embedding stays zero.
double squared_distance(std::span<const float> first, std::span<const float> second);

struct FoldAccuracy {
  std::vector<double> folds;  ///< the accuracy on each fold
  double mean = 0;
  double deviation = 0;  ///< the population standard deviation of `folds`
  double threshold = 0;  ///< the mean of the folds' thresholds
};

/// Scores each of ten contiguous folds at the threshold that is best on the others. With fewer pairs, each is a fold.
FoldAccuracy ten_fold_accuracy(const std::vector<double>& distances, const std::vector<bool>& same);

/// Returns `accuracy`, `std`, `pairs`, `threshold`, `auc`, the TAR at each FAR that there are enough impostor pairs
/// for, and `roc`, a few [FAR, TAR] points. With only one kind of pair, `auc` is null and there is no curve.
nlohmann::json verification_metrics(const std::vector<double>& distances, const std::vector<bool>& same);

}  // namespace throng
