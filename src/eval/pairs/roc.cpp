#include "eval/pairs/roc.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "core/error.hpp"

namespace throng {
namespace {

int64_t count_above(const std::vector<double>& sorted, double score) {
  return std::ranges::lower_bound(sorted, score, std::greater<>()) - sorted.begin();
}

int64_t count_reaching(const std::vector<double>& sorted, double score) {
  return std::ranges::upper_bound(sorted, score, std::greater<>()) - sorted.begin();
}

/// A point of the curve, as counts of accepted pairs.
struct Point {
  int64_t impostors = 0;
  int64_t genuine = 0;
};

/// Where the curve goes when the threshold falls to the next score.
Point next_point(const std::vector<double>& impostors, const std::vector<double>& genuine, Point point) {
  double score = -std::numeric_limits<double>::infinity();
  if (point.impostors < std::ssize(impostors)) score = impostors[point.impostors];
  if (point.genuine < std::ssize(genuine)) score = std::max(score, genuine[point.genuine]);
  while (point.impostors < std::ssize(impostors) && impostors[point.impostors] == score) ++point.impostors;
  while (point.genuine < std::ssize(genuine) && genuine[point.genuine] == score) ++point.genuine;
  return point;
}

}  // namespace

std::string tar_name(double far) { return fmt::format("TAR@FAR=1e{}", std::lround(std::log10(far))); }

int64_t allowed_false_accepts(double far, int64_t impostors) {
  // A rate such as 1e-6 is slightly less as a double, which must not make the count round down by a whole pair.
  return static_cast<int64_t>(far * static_cast<double>(impostors) * (1 + 1e-15));
}

Roc::Roc(std::vector<double> genuine, std::vector<double> impostors)
    : genuine_(std::move(genuine)), impostors_(std::move(impostors)) {
  require(!genuine_.empty() && !impostors_.empty(), "a ROC must have both genuine and impostor pairs");
  std::ranges::sort(genuine_, std::greater<>());
  std::ranges::sort(impostors_, std::greater<>());
}

double Roc::area() const {
  double lost = 0;
  for (const double score : genuine_) {
    lost += static_cast<double>(count_above(impostors_, score) + count_reaching(impostors_, score)) / 2;
  }
  return 1 - lost / (static_cast<double>(genuine_.size()) * static_cast<double>(impostors_.size()));
}

double Roc::tar_within(double far) const {
  const int64_t allowed = allowed_false_accepts(far, impostors());
  if (allowed >= impostors()) return 1;
  return static_cast<double>(count_above(genuine_, impostors_[allowed])) / static_cast<double>(genuine_.size());
}

double Roc::tar_nearest(double far) const {
  // The published scripts use scikit-learn's curve, which drops a point when the steps to and from it are equal, and of
  // equally near points they take the highest.
  Point before;
  Point best;
  double best_distance = far;
  for (Point point = next_point(impostors_, genuine_, before);
       before.impostors < impostors() || before.genuine < std::ssize(genuine_);) {
    const Point after = next_point(impostors_, genuine_, point);
    const bool is_first = before.impostors + before.genuine == 0;
    const bool is_corner = is_first || after.impostors - point.impostors != point.impostors - before.impostors ||
                           after.genuine - point.genuine != point.genuine - before.genuine;
    const double distance = std::abs(static_cast<double>(point.impostors) / static_cast<double>(impostors()) - far);
    if (is_corner) {
      if (distance > best_distance) break;
      best = point;
      best_distance = distance;
    }
    before = point;
    point = after;
  }
  return static_cast<double>(best.genuine) / static_cast<double>(genuine_.size());
}

}  // namespace throng
