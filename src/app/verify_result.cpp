#include "app/verify_result.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "eval/pairs/roc.hpp"

namespace throng {
namespace {

constexpr double kSuspectAuc = 0.35;

/// Adds the entry of one rate to `at_far`. The first rate's figures also stand beside that list.
void add_rate(double far, const std::optional<PairOperatingPoint>& point, nlohmann::json& metrics) {
  nlohmann::json entry{{"far", far}, {"tar", nullptr}, {"far_threshold_cosine", nullptr}, {"false_accepts", nullptr}};
  if (point) {
    entry["tar"] = point->tar;
    entry["far_threshold_cosine"] = cosine_at(point->threshold);
    entry["false_accepts"] = point->false_accepts;
  }
  if (!metrics.contains("at_far")) metrics.update(entry);
  metrics["at_far"].push_back(entry);
}

nlohmann::json metrics_of(const ScoredPairs& scored) {
  nlohmann::json metrics = verification_metrics(scored.distances, scored.set.list().same);
  metrics["threshold_cosine"] = cosine_at(scored.accuracy.threshold);
  for (const auto& [far, point] : scored.rates) add_rate(far, point, metrics);
  return metrics;
}

std::string describe(const ScoredPairs& scored, const nlohmann::json& metrics) {
  std::string text = fmt::format("{}: accuracy {:.4f} +- {:.4f} on {} pairs", scored.name, scored.accuracy.mean,
                                 scored.accuracy.deviation, scored.distances.size());
  if (!metrics["auc"].is_null()) text += fmt::format(", AUC {:.4f}", metrics["auc"].get<double>());
  for (const double far : kReportedFars) {
    const std::string key = tar_name(far);
    if (metrics.contains(key)) text += fmt::format(", {} {:.4f}", key, metrics[key].get<double>());
  }
  text += fmt::format("\n  for the best accuracy, accept a cosine > {:.4f} (the mean of the folds' thresholds)\n",
                      cosine_at(scored.accuracy.threshold));
  const std::vector<bool>& same = scored.set.list().same;
  for (const auto& [far, point] : scored.rates) {
    text +=
        point ? fmt::format("  for a FAR of {:g}, accept a cosine > {:.6f}: TAR {:.4f}, and {} of {} mismatches pass\n",
                            far, cosine_at(point->threshold), point->tar, point->false_accepts,
                            std::ranges::count(same, false))
              : fmt::format("  a FAR of {:g} cannot be measured: {}\n", far, why_not_measurable(far, same));
  }
  return text;
}

/// The sets' mean TAR, each at its own threshold, with the strictest of those. Nothing unless all can measure the rate.
std::optional<PairOperatingPoint> over_sets(const std::vector<ScoredPairs>& sets, size_t rate) {
  PairOperatingPoint all{.threshold = std::numeric_limits<double>::infinity()};
  for (const ScoredPairs& scored : sets) {
    const std::optional<PairOperatingPoint>& point = scored.rates[rate].point;
    if (!point) return std::nullopt;
    all.threshold = std::min(all.threshold, point->threshold);
    all.tar += point->tar / static_cast<double>(sets.size());
    all.false_accepts += point->false_accepts;
  }
  return all;
}

nlohmann::json metrics_over_sets(const std::vector<ScoredPairs>& sets) {
  double accuracy = 0;
  double deviation = 0;
  double threshold = 0;
  int64_t pairs = 0;
  for (const ScoredPairs& scored : sets) {
    accuracy += scored.accuracy.mean / static_cast<double>(sets.size());
    deviation += scored.accuracy.deviation / static_cast<double>(sets.size());
    threshold += scored.accuracy.threshold / static_cast<double>(sets.size());
    pairs += std::ssize(scored.distances);
  }
  nlohmann::json metrics{
      {"accuracy", accuracy}, {"std", deviation}, {"pairs", pairs}, {"threshold_cosine", cosine_at(threshold)}};
  const std::vector<RateResult>& rates = sets.front().rates;
  for (size_t rate = 0; rate < rates.size(); ++rate) add_rate(rates[rate].far, over_sets(sets, rate), metrics);
  return metrics;
}

}  // namespace

Result verify_result(const std::vector<ScoredPairs>& sets) {
  Result result;
  nlohmann::json by_name;
  for (const ScoredPairs& scored : sets) {
    const nlohmann::json& metrics = by_name[scored.name] = metrics_of(scored);
    if (metrics["auc"].is_number() && metrics["auc"] < kSuspectAuc) {
      log_warning("{} has an AUC far below chance. If its flag marks mismatches, say so with --columns.", scored.name);
    }
    result.text += describe(scored, metrics);
  }
  result.json = sets.size() == 1 ? by_name.front() : metrics_over_sets(sets);
  if (sets.size() > 1) result.text += fmt::format("Mean accuracy: {:.4f}\n", result.json["accuracy"].get<double>());
  result.json["sets"] = by_name;
  return result;
}

}  // namespace throng
