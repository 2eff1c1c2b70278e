// A run's folder: who may write it, which checkpoint a job resumes from, and which ones are kept.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "comm/watchdog.hpp"
#include "config/deck.hpp"
#include "core/error.hpp"
#include "core/folder_lock.hpp"
#include "io/checkpoint_writer.hpp"
#include "io/io_queue.hpp"
#include "run/checkpoints/best_checkpoint.hpp"
#include "run/checkpoints/checkpoint_saver.hpp"
#include "run/checkpoints/run_changes.hpp"

namespace throng {

/// While it lives the job holds the folder's lock, and the watchdog runs. Every call but the const ones is collective.
class RunFolder {
 public:
  using Restore = std::function<void(const CheckpointReader&)>;
  using Write = std::function<void(CheckpointWriter&, nlohmann::json& header)>;

  /// Refuses a folder that cannot be written, or that a live job holds.
  RunFolder(const Deck& deck, DataIdentity data, const Communicator& world, IoQueue& io, bool accept_changes);

  /// Restores the newest whole checkpoint and returns its step, or 0 for a new run; then records the resolved deck.
  /// A checkpoint of step 0 holds no work, so a folder with no other begins a new run, whatever the deck was.
  /// Other data or another recipe is refused, unless changes are accepted. Call it once, while the IoQueue is idle.
  /// `restore` runs on every rank's main thread, may communicate, and throws an AgreedError if it fails. Where the
  /// file then proves damaged, it is called again with the next older one. Anything else leaves the folder as it was.
  /// Rank 0's `yardstick` ranks the checkpoints from then on.
  int64_t resume(const Restore& restore, Yardstick yardstick = {});
  /// Whether resume() accepted changes, so that the checkpoint it took is not what this job would write for that step.
  bool has_changed() const { return has_changed_; }

  /// From now on save() returns once it has copied the state, into `bytes` of host memory that are taken here.
  void save_in_background(int64_t bytes) { saver_.use_copy(bytes); }

  /// Writes the step's checkpoint, and then removes those no longer kept. `write` adds the arrays, and the header gains
  /// step, cursor, deck, data and best. Log the step's metrics first, so that a kill leaves no gap. It waits for the
  /// checkpoint before, if that is still being written.
  /// Only a later step shows that a checkpoint has not diverged, so the one before is kept too unless this `is_last`.
  Path save(int64_t step, const Write& write, bool is_last = true);

  /// Renames the checkpoints of `first_step` and later, so that a resume passes them over. Returns a sentence that says
  /// so and names the checkpoint that a resume will take.
  std::string set_aside_diverged(int64_t first_step);

  /// The seconds that the last save() took to reach the disk, once, when it has. Nothing while it has not, unless
  /// `wait` is set. Not collective, but all ranks wait at the same point.
  std::optional<double> collect_save(bool wait);

  /// On rank 0, after resume(). save() writes it into the header, and keeps and links the checkpoints that it names.
  BestCheckpoint& best() { return best_.value(); }

  const Path& path() const { return folder_; }

 private:
  void require_same_run(const CheckpointReader& checkpoint);
  /// Returns what is damaged, or nothing once the checkpoint is restored.
  std::optional<std::string> try_to_resume(const Path& path, const Restore& restore);
  /// Returns what is damaged in a checkpoint that could not be restored, and throws unless damage is proven.
  std::string prove_damage(const Path& path, const AgreedError& failure) const;
  void describe_run(nlohmann::json& header, int64_t step) const;
  void remove_old_checkpoints(const BestCheckpoint& best, int64_t least_kept) const;

  Deck deck_;
  DataIdentity data_;
  Path folder_;
  const Communicator& world_;
  Communicator writers_;  ///< the world again, for the checkpoint that is being written
  IoQueue& io_;
  bool accept_changes_;
  bool has_changed_ = false;
  int64_t resumed_from_ = 0;
  std::vector<RunChange> changes_;      ///< on rank 0: since the checkpoint that was tried last
  std::optional<BestCheckpoint> best_;  ///< on rank 0
  std::optional<FolderLock> lock_;      ///< on rank 0
  std::optional<Watchdog> watchdog_;
  CheckpointSaver saver_;  ///< last, since a write that is under way uses the rest
};

}  // namespace throng
