// The receiver operating characteristic of scored pairs.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace throng {

/// The false accept rates at which results are reported.
constexpr std::array<double, 6> kReportedFars{1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1};

/// "TAR@FAR=1e-4", for one of kReportedFars.
std::string tar_name(double far);

/// How many of `impostors` may be accepted at `far`.
int64_t allowed_false_accepts(double far, int64_t impostors);

/// A pair is accepted when its score reaches a threshold, so equal scores go together. The curve starts at (0, 0).
class Roc {
 public:
  /// Both kinds of pair must be there.
  Roc(std::vector<double> genuine, std::vector<double> impostors);

  /// The chance that a genuine pair outscores an impostor pair, ties counting half.
  double area() const;
  /// The highest true accept rate at a false accept rate of at most `far`.
  double tar_within(double far) const;
  /// The true accept rate at the corner of the curve whose false accept rate is nearest to `far`, even if above it.
  /// Published IJB figures are read so.
  double tar_nearest(double far) const;

  int64_t impostors() const { return static_cast<int64_t>(impostors_.size()); }

 private:
  std::vector<double> genuine_;  ///< both highest first
  std::vector<double> impostors_;
};

}  // namespace throng
