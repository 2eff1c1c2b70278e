// The ten-fold protocol of LFW and its kin, as insightface scores it.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <vector>

namespace throng {

/// Between two embeddings once each has unit length, so in [0, 4]. A zero embedding stays zero.
double squared_distance(std::span<const float> first, std::span<const float> second);

struct FoldAccuracy {
  std::vector<double> folds;
  double mean = 0;
  double deviation = 0;  ///< of the population
  double threshold = 0;  ///< the mean of the folds' thresholds
};

/// Scores each of ten contiguous folds at the threshold that is best on the others. Under ten pairs, each is a fold.
FoldAccuracy ten_fold_accuracy(const std::vector<double>& distances, const std::vector<bool>& same);

/// accuracy, std, pairs, threshold, auc, TAR at each FAR that the impostor pairs can resolve, and `roc`, a few
/// [FAR, TAR] points. With only one kind of pair, auc is null and there is no curve.
nlohmann::json verification_metrics(const std::vector<double>& distances, const std::vector<bool>& same);

}  // namespace throng
