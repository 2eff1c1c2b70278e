// What one check found on one rank.
#pragma once

#include <span>
#include <string>

namespace throng {

struct Finding {
  std::string check;
  std::string fault;  ///< empty if it passed
};

/// |found - wanted| / |wanted|. It is not finite if any value is not, or if `wanted` is all zeros.
double relative_error(std::span<const double> found, std::span<const double> wanted);

/// A check that compares several things with their references. Its fault is that of the one furthest beyond its bound.
class Comparisons {
 public:
  explicit Comparisons(std::string check) : finding_{std::move(check), ""} {}

  /// An `error` that is not a number fails.
  void add(const std::string& what, double error, double bound);

  const Finding& finding() const { return finding_; }

 private:
  Finding finding_;
  double worst_excess_ = 0;  ///< error / bound of the present fault
};

}  // namespace throng
