// Which of a run's checkpoints has the best validation score, and the links in the run folder that point to it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/validation_keys.hpp"
#include "core/files.hpp"
#include "weights/chosen_checkpoint.hpp"

namespace throng {

/// The finite numbers of one validation, each by its term: a text that identifies the metric and the set's contents.
using Measures = std::map<std::string, double>;

/// How a job turns a validation into one score. Scores are compared only if they have the same terms.
struct Yardstick {
  std::vector<std::string> terms;  ///< whose mean is the score, sorted; none without validation
  std::string name;                ///< for people, as "MAP@R"
  std::string best_by;             ///< as the deck has it
  bool has_average = false;        ///< whether the averaged weights are scored too

  /// NaN if a term was not measured.
  double score(const Measures& measures) const;
};

/// Rank 0 holds one. The trained and the averaged weights each have their own best.
class BestCheckpoint {
 public:
  BestCheckpoint(Path folder, Yardstick yardstick);

  /// Goes on from a checkpoint's header, where `before` is that checkpoint's [validation]. A winner by another
  /// yardstick keeps a link of its own, and a warning says so. May call HDF5.
  void resume(const nlohmann::json& header, const ValidationSettings& before);
  /// Whether resume() found the earlier ranking void, so that the resumed weights are to be scored and offered.
  bool wants_resumed_score() const { return wants_resumed_score_; }
  /// The step from which on every validation has competed. Of earlier ones, at most the start and the winner have.
  int64_t compared_since() const { return compared_since_; }

  /// Takes a validation as the best if it scores higher than all earlier ones, and returns whether it does. The step's
  /// checkpoint must then be saved, unless it exists. With `may_be_start` it also becomes the start, which later scores
  /// are held against, if there is none yet.
  bool offer(WeightsKind kind, int64_t step, const Measures& measures, bool may_be_start = false);
  bool is_best(int64_t step) const;

  /// `step`, `score` and `by`, or null while there is no best.
  nlohmann::json describe(WeightsKind kind) const;
  /// The same with the checkpoint and the start, as summary.json has it when the run is at `last_step`.
  nlohmann::json summarise(WeightsKind kind, int64_t last_step) const;
  /// Adds what resume() and choose_checkpoint() read to the header of the checkpoint of `step`.
  void write(nlohmann::json& header, int64_t step) const;

  /// Points each kind's link to its best checkpoint, which must be on the disk, or removes the link if there is none.
  void link() const;
  /// The steps whose checkpoints must not be pruned: the best; step 0 and the start, which may be the best by another
  /// metric; and the winners by earlier yardsticks while their links last.
  std::set<int64_t> kept_steps() const;

 private:
  struct Scoring {
    int64_t step;
    double score;
    Measures measures;
  };

  struct Standing {
    std::optional<Scoring> start;
    std::optional<Scoring> best;
    std::optional<Scoring> latest;  ///< of this job
    // The starts and winners by earlier yardsticks. They count again if a later one asks only for what they measured.
    std::vector<Scoring> earlier_starts;
    std::vector<Scoring> earlier_winners;

    bool offer(const Scoring& scoring);
  };

  Standing& standing_of(WeightsKind kind) { return standings_.at(static_cast<size_t>(kind)); }
  const Standing& standing_of(WeightsKind kind) const { return standings_.at(static_cast<size_t>(kind)); }
  void rank_earlier(Standing& standing) const;
  void keep_earlier_winner(const Scoring& winner, WeightsKind kind, const ValidationSettings& before) const;

  Path folder_;
  Yardstick yardstick_;
  std::array<Standing, kWeightsKinds.size()> standings_;
  bool wants_resumed_score_ = false;
  int64_t compared_since_ = 0;
};

}  // namespace throng
