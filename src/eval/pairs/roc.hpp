// The ROC curve of scored pairs. A "genuine" pair shows one person twice, and an "impostor" pair shows two people.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace throng {

/// The false accept rates at which results are reported.
constexpr std::array<double, 6> kReportedFars{1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1};

/// The JSON key for one of kReportedFars, such as "TAR@FAR=1e-4".
std::string tar_name(double far);

/// How many of `impostors` may be accepted at `far`.
int64_t allowed_false_accepts(double far, int64_t impostors);

/// A pair is accepted if its score reaches the threshold, so ties are accepted together. The curve starts at (0, 0).
class Roc {
 public:
  /// Takes the scores of both kinds of pair. Neither may be empty.
  Roc(std::vector<double> genuine, std::vector<double> impostors);

  /// The chance that a genuine pair outscores an impostor pair, ties counting half.
  double area() const;
  /// The highest true accept rate at a false accept rate of at most `far`.
  double tar_within(double far) const;
  /// The true accept rate at the corner of the curve whose false accept rate is nearest to `far`, even if above it.
  /// This is how published IJB figures are computed.
  double tar_nearest(double far) const;

  int64_t impostors() const { return static_cast<int64_t>(impostors_.size()); }

 private:
  std::vector<double> genuine_;  ///< both lists of scores are sorted in descending order
  std::vector<double> impostors_;
};

}  // namespace throng
