// A run's scores: validating its trained and averaged weights, ranking the steps, and saying how the run has done.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>

#include "run/checkpoints/run_folder.hpp"
#include "run/validation/score_rule.hpp"
#include "run/validation/validation.hpp"

namespace throng {

struct ScoredStep {
  nlohmann::json line;    ///< the keys for the step's line in metrics.jsonl; whole on rank 0
  bool is_best = false;   ///< by the trained or the averaged weights, so its checkpoint is wanted
  bool is_finite = true;  ///< whether the trained weights' embeddings were
};

/// The ranking is rank 0's. The calls that are not const are collective.
class Scorekeeper {
 public:
  /// Refuses a validation.best_by that no set gives. Call it while the IoQueue is idle.
  Scorekeeper(const Deck& deck, Validation& validation, Trainer& trainer, RunFolder& folder, const Communicator& world);

  /// For RunFolder::resume(), which comes before all that follows.
  Yardstick yardstick() const { return rule_ ? rule_->yardstick() : Yardstick(); }

  /// Says how the best will be chosen, and returns whether the weights that the job begins with are to be scored: those
  /// of backbone.init at step 0, or resumed ones whose run was ranked by another yardstick.
  bool begin(int64_t step);

  /// Scores the weights as they are after `step`, or returns nothing if `must_stop` breaks that off.
  std::optional<ScoredStep> score(int64_t step, const std::function<bool()>& must_stop);

  /// The keys for summary.json when the run is at `step`: the bests, and this job's last validation. On rank 0.
  nlohmann::json summarise(int64_t step) const;
  /// For a run that has ended at `step`.
  void warn_unless_gained(int64_t step) const;

 private:
  void rank(WeightsKind kind, int64_t step, const nlohmann::json& scores, ScoredStep& scored);
  bool starts_from_weights() const { return !deck_.backbone.init.empty(); }

  const Deck& deck_;
  Validation& validation_;
  Trainer& trainer_;
  RunFolder& folder_;
  const Communicator& world_;
  std::optional<ScoreRule> rule_;  ///< on rank 0
  int64_t baseline_step_ = -1;     ///< where begin() asked for a score
  nlohmann::json last_scores_ = nlohmann::json::object();
};

}  // namespace throng
