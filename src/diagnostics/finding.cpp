#include "diagnostics/finding.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/activity.hpp"
#include "core/error.hpp"

namespace throng {

double relative_error(std::span<const double> found, std::span<const double> wanted) {
  require(found.size() == wanted.size(), "a result must have its reference's size");
  double apart = 0;
  double size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    apart += (found[i] - wanted[i]) * (found[i] - wanted[i]);
    size += wanted[i] * wanted[i];
  }
  return std::sqrt(apart / size);
}

void Comparisons::add(const std::string& what, double error, double bound) {
  beat();
  if (error <= bound) return;
  const double excess = std::isnan(error) ? INFINITY : error / bound;
  if (excess <= worst_excess_) return;
  worst_excess_ = excess;
  finding_.fault = fmt::format("{}: off by {:.2g}, where {:.2g} is allowed", what, error, bound);
}

}  // namespace throng
