// When a job wants a checkpoint, and when it wants to stop.
#pragma once

#include <cstdint>
#include <optional>

#include "comm/communicator.hpp"
#include "config/job_keys.hpp"
#include "core/timer.hpp"
#include "train/trainer.hpp"

namespace throng {

/// A signal may reach any rank, and clocks are read by rank 0 alone. The trainer joins all ranks' requests.
class JobRequests {
 public:
  /// Catches the stop signals from here on. The time limit is the earlier of checkpoint.wall_minutes and
  /// $SLURM_JOB_END_TIME.
  JobRequests(const Deck& deck, const Communicator& world);

  /// This rank's requests for the end of `step`. Call it once a step. It does not communicate.
  Requests poll(int64_t step);
  /// The same between the parts of other long work. The longest time between two calls counts as a step.
  bool must_stop();
  /// Training goes on, and the checkpoint that it stopped for may still be on its way to the disk.
  void checkpoint_started();
  /// That checkpoint is on the disk, and took `seconds` in all.
  void checkpoint_written(double seconds);

 private:
  bool time_is_short();

  CheckpointSettings settings_;
  int rank_;
  bool stopping_ = false;
  Stopwatch age_;
  std::optional<double> end_by_s_;  ///< on age_'s clock, less the margin
  Stopwatch since_checkpoint_;
  std::optional<Stopwatch> since_poll_;
  bool is_writing_ = false;  ///< a checkpoint, since `since_checkpoint_` started
  double longest_step_s_ = 0;
  double longest_checkpoint_s_ = 0;
};

}  // namespace throng
