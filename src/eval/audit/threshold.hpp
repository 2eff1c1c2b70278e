// A threshold of the audit, with the reason for its value.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/audit/score_distribution.hpp"
#include "eval/pages/page.hpp"

namespace throng::audit {

/// What the user has set. The others come from the data.
struct GivenThresholds {
  std::optional<double> mislabelled;
  std::optional<double> outlier;
  std::optional<double> fitting;
  std::optional<double> relabel;
  std::optional<double> duplicate;
  std::optional<double> twins;
  std::optional<double> merge;
  std::optional<double> overlap;
};

struct Threshold {
  std::string name;             ///< its option, without the dashes
  std::string meaning;          ///< as in "a margin below"
  std::optional<double> value;  ///< nothing where the data gives none, and then nothing is found by it
  std::string reason;
  Histogram scores;     ///< may have no series
  std::string against;  ///< the other set that it is for, if any

  /// Takes `given` in place of the value, if there is one. Otherwise rounds the value as it is printed, so that giving
  /// it back finds the same.
  void settle(std::optional<double> given);
  /// Fills `scores`, of which `counted` says what each is of.
  void show(const std::string& counted, const ScoreDistribution& distribution);

  bool exceeds(double score) const { return value && *value > score; }
  bool is_reached_by(double score) const { return value && score >= *value; }
  /// "--overlap for lfw".
  std::string option() const { return "--" + name + (against.empty() ? "" : " for " + against); }
  /// "a margin below -0.25", or "none".
  std::string rule() const;
};

}  // namespace throng::audit
