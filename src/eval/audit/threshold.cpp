#include "eval/audit/threshold.hpp"

#include <fmt/format.h>

#include <cmath>

namespace throng::audit {
namespace {

constexpr int64_t kShownBins = 80;
constexpr double kPrintedPrecision = 1e5;

}  // namespace

void Threshold::settle(std::optional<double> given) {
  if (value) value = std::round(*value * kPrintedPrecision) / kPrintedPrecision;
  if (given) reason = value ? fmt::format("given; the data suggests {}", *value) : "given";
  if (given) value = given;
  scores.threshold = value.value_or(NAN);
}

void Threshold::show(const std::string& counted, const ScoreDistribution& distribution) {
  if (distribution.count() == 0) return;
  scores.low = std::floor(10 * std::min(distribution.quantile(0), value.value_or(1)) - 0.01) / 10;
  scores.high = std::ceil(10 * std::max(distribution.quantile(1), value.value_or(-1)) + 0.01) / 10;
  scores.series = {{counted, distribution.coarse(scores.low, scores.high, kShownBins)}};
}

std::string Threshold::rule() const { return value ? fmt::format("{} {}", meaning, *value) : "none"; }

}  // namespace throng::audit
