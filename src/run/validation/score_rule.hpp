// validation.best_by: which of a validation's numbers make its one score.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "config/deck.hpp"
#include "run/checkpoints/best_checkpoint.hpp"
#include "run/validation/scored_sets.hpp"

namespace throng {

/// For rank 0 alone. `scores` is everywhere each set's metrics by its name, as Validation gives them.
class ScoreRule {
 public:
  /// Refuses a best_by that none of `sets` gives, unless there is no set. Reads the sets to identify them.
  ScoreRule(const Deck& deck, std::vector<ScoredSet> sets, bool has_average);

  const Yardstick& yardstick() const { return yardstick_; }
  Measures measures(const nlohmann::json& scores) const;
  /// For the log: each set's chosen metric, or else its headline, and the score where that is a mean.
  std::string describe(const nlohmann::json& scores) const;
  /// "the MAP@R of unseen", or "the mean of the accuracy of lfw and the R@1 of unseen".
  std::string explain() const;

 private:
  std::string term(size_t set, const std::string& metric) const;

  std::vector<ScoredSet> sets_;
  std::vector<std::string> identities_;  ///< [sets]
  std::vector<std::string> chosen_;      ///< [sets]: the metric that counts; empty where the set does not
  Yardstick yardstick_;
};

}  // namespace throng
