#include "eval/pairs/verification.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.hpp"
#include "core/partition.hpp"
#include "eval/pairs/roc.hpp"

namespace throng {
namespace {

constexpr int64_t kFolds = 10;
constexpr int kThresholds = 400;
constexpr double kThresholdStep = 0.01;
/// A millionth in cosine, so that a threshold still rejects its mismatch once both are rounded to six decimals.
constexpr double kClearance = 2e-6;
constexpr std::array kCurveFars{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 2e-3, 5e-3, 0.01,
                                0.02, 0.05, 0.1,  0.2,  0.35, 0.5,  0.75, 1.0};

double inverse_norm(std::span<const float> values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return squares > 0 ? 1 / std::sqrt(squares) : 0;
}

/// For each threshold, how many of `pairs` it classifies correctly.
std::vector<int64_t> count_right(const std::vector<double>& distances, const std::vector<bool>& same, Range pairs) {
  std::vector<int64_t> right(kThresholds);
  for (int64_t pair = pairs.begin; pair < pairs.end; ++pair) {
    for (int step = 0; step < kThresholds; ++step)
      right[step] += (distances[pair] < step * kThresholdStep) == same[pair];
  }
  return right;
}

}  // namespace

double squared_distance(std::span<const float> first, std::span<const float> second) {
  const double first_scale = inverse_norm(first);
  const double second_scale = inverse_norm(second);
  double squares = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    const double difference = first[i] * first_scale - second[i] * second_scale;
    squares += difference * difference;
  }
  return squares;
}

// The protocol puts the longer folds first, which a Partition does not.
Range fold_of(int64_t fold, int64_t folds, int64_t pairs) {
  const auto start = [&](int64_t index) { return index * (pairs / folds) + std::min(index, pairs % folds); };
  return {start(fold), start(fold + 1)};
}

FoldAccuracy ten_fold_accuracy(const std::vector<double>& distances, const std::vector<bool>& same) {
  const int64_t pairs = std::ssize(distances);
  require(pairs > 0 && same.size() == distances.size(), "there must be pairs, and a label for each");
  const int64_t folds = std::min(kFolds, pairs);
  const std::vector<int64_t> overall = count_right(distances, same, {0, pairs});
  FoldAccuracy result;
  for (int64_t fold = 0; fold < folds; ++fold) {
    const Range held_out = fold_of(fold, folds, pairs);
    const std::vector<int64_t> inside = count_right(distances, same, held_out);
    int best = 0;
    for (int step = 1; step < kThresholds; ++step) {
      if (overall[step] - inside[step] > overall[best] - inside[best]) best = step;
    }
    result.folds.push_back(static_cast<double>(inside[best]) / static_cast<double>(held_out.size()));
    result.thresholds.push_back(best * kThresholdStep);
    result.threshold += best * kThresholdStep / static_cast<double>(folds);
  }
  result.mean = std::accumulate(result.folds.begin(), result.folds.end(), 0.0) / static_cast<double>(folds);
  double squares = 0;
  for (const double accuracy : result.folds) squares += (accuracy - result.mean) * (accuracy - result.mean);
  result.deviation = std::sqrt(squares / static_cast<double>(folds));
  return result;
}

bool can_measure(double far, const std::vector<bool>& same) {
  const int64_t mismatches = std::ranges::count(same, false);
  return mismatches < std::ssize(same) && allowed_false_accepts(far, mismatches) > 0;
}

std::optional<PairOperatingPoint> operating_point(const std::vector<double>& distances, const std::vector<bool>& same,
                                                  double far) {
  if (!can_measure(far, same)) return std::nullopt;
  std::vector<double> impostors;
  for (size_t pair = 0; pair < distances.size(); ++pair) {
    if (!same[pair]) impostors.push_back(distances[pair]);
  }
  const int64_t allowed = std::min(allowed_false_accepts(far, std::ssize(impostors)), std::ssize(impostors) - 1);
  std::ranges::nth_element(impostors, impostors.begin() + allowed);
  const double rejected = impostors[allowed];

  PairOperatingPoint point{.threshold = rejected - kClearance};
  int64_t true_accepts = 0;
  for (size_t pair = 0; pair < distances.size(); ++pair) {
    if (distances[pair] >= rejected) continue;
    ++(same[pair] ? true_accepts : point.false_accepts);
    // Of two neighbouring doubles, std::midpoint gives the first, which still accepts this pair.
    point.threshold = std::max(point.threshold, std::midpoint(rejected, distances[pair]));
  }
  point.tar = static_cast<double>(true_accepts) / static_cast<double>(distances.size() - impostors.size());
  return point;
}

nlohmann::json verification_metrics(const std::vector<double>& distances, const std::vector<bool>& same) {
  const FoldAccuracy accuracy = ten_fold_accuracy(distances, same);
  nlohmann::json metrics{{"accuracy", accuracy.mean},
                         {"std", accuracy.deviation},
                         {"pairs", distances.size()},
                         {"threshold", accuracy.threshold},
                         {"auc", nullptr}};
  std::vector<double> genuine;
  std::vector<double> impostors;
  for (size_t pair = 0; pair < distances.size(); ++pair) (same[pair] ? genuine : impostors).push_back(-distances[pair]);
  if (genuine.empty() || impostors.empty()) return metrics;

  const Roc roc(std::move(genuine), std::move(impostors));
  metrics["auc"] = roc.area();
  for (const double far : kReportedFars) {
    if (allowed_false_accepts(far, roc.impostors()) > 0) metrics[tar_name(far)] = roc.tar_within(far);
  }
  for (const double far : kCurveFars) {
    if (allowed_false_accepts(far, roc.impostors()) > 0) metrics["roc"].push_back({far, roc.tar_within(far)});
  }
  return metrics;
}

}  // namespace throng
