// Which of a run's checkpoints has the best validation score, and the links in the run folder that point to it.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "config/validation_keys.hpp"
#include "core/files.hpp"

namespace throng {

/// Rank 0 holds one. Scores are compared only if they come from the same validation sets, and a set is known by its
/// contents, so it may move or be spelt otherwise.
class BestCheckpoint {
 public:
  /// Reads the sets to identify them, which calls HDF5.
  BestCheckpoint(Path folder, const ValidationSettings& validation);

  /// Goes on from a checkpoint's header entry `best`, where `before` is that checkpoint's [validation]. A winner on
  /// other sets no longer counts: it keeps a link of its own, and a warning says so.
  void resume(const nlohmann::json& best, const ValidationSettings& before);

  /// Takes `score` as the best if it is higher than all earlier ones, and returns whether it is.
  bool offer(double score);
  /// Names the step whose checkpoint has the best score.
  void set_step(int64_t step) { step_ = step; }

  /// The header entry that resume() reads.
  nlohmann::json describe() const;
  /// Points best.h5 to the best checkpoint, or removes the link if there is none.
  void link() const;
  /// The steps whose checkpoints must not be pruned: the best, and the winners on earlier sets while their links last.
  std::set<int64_t> kept_steps() const;

 private:
  Path folder_;
  std::vector<std::string> sets_;  ///< what identifies each validation set, sorted
  int64_t step_ = 0;               ///< 0 while there is no best
  std::optional<double> score_;
};

}  // namespace throng
