#include "run/planning/checkpoint_choice.hpp"

#include <algorithm>
#include <functional>

#include "comm/session.hpp"
#include "core/error.hpp"
#include "core/host.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

/// With its copy a job may fill this much of the host's memory. The rest covers the plan's error and the file cache,
/// so that a job which fits without the copy is not killed because of it.
constexpr int64_t kUsablePercent = 80;
/// A checkpoint smaller than this is on the disk too soon for a background write to gain anything.
constexpr int64_t kSmallStateBytes = kMiB;

int64_t usable(int64_t bytes) { return bytes / 100 * kUsablePercent; }

Job with_writing(Job job, CheckpointWriting writing) {
  job.deck.checkpoint.write = writing;
  return job;
}

CheckpointChoice blocking(const Job& job, std::string_view why) {
  return {with_writing(job, CheckpointWriting::kBlocking),
          fmt::format("Training waits while a checkpoint is written, {}.", why)};
}

/// `has_room` is asked about the plan with the copy, and only where the deck leaves the choice open.
CheckpointChoice choose(const Job& job, const std::function<bool(const MemoryPlan&)>& has_room) {
  const CheckpointSettings& settings = job.deck.checkpoint;
  if (settings.write == CheckpointWriting::kBlocking) return blocking(job, "as checkpoint.write asks");
  const Job background = with_writing(job, CheckpointWriting::kBackground);
  const MemoryPlan plan(background);
  int64_t largest = 0;
  int64_t total = 0;
  for (const RankMemory& rank : plan.ranks) {
    largest = std::max(largest, rank.checkpoint_copy_bytes);
    total += rank.checkpoint_copy_bytes;
  }
  if (settings.write == CheckpointWriting::kAuto) {
    if (settings.every_steps == 0 && settings.every_minutes == 0 && !job.deck.validation.any()) {
      return blocking(job, "since the only one comes at the job's end");
    }
    if (total < kSmallStateBytes) return blocking(job, "since it is under " + format_bytes(kSmallStateBytes));
    if (!has_room(plan)) {
      return blocking(job, fmt::format("since a copy of the state ({} a rank) would take a host above {}% of its "
                                       "memory. checkpoint.write=background makes the copy all the same",
                                       format_bytes(largest), kUsablePercent));
    }
  }
  return {background, fmt::format("Checkpoints are written in the background, from a copy of {} a rank in host memory.",
                                  format_bytes(largest))};
}

}  // namespace

CheckpointChoice choose_checkpoint_writing(const Job& job, const MemoryLimits& limits) {
  // On a GPU a rank's limit is the device's, where the copy does not lie.
  const MemoryLimits host{job.space == Space::kHost ? usable(limits.rank_bytes) : 0, usable(limits.node_bytes)};
  return choose(job, [&](const MemoryPlan& plan) { return plan.fits(host); });
}

CheckpointChoice choose_checkpoint_writing(const Job& job, const Communicator& world) {
  if (world.all_reduce(mpi_allows_threads() ? 1 : 0, Reduction::kMin) == 0) {
    if (job.deck.checkpoint.write == CheckpointWriting::kBackground) {
      job.deck.refuse("checkpoint.write", "needs MPI_THREAD_MULTIPLE, which this MPI does not grant. Use \"auto\".");
    }
    return blocking(job, "since this MPI does not grant MPI_THREAD_MULTIPLE");
  }
  return choose(job, [&](const MemoryPlan& plan) {
    const int64_t on_host = world.node().all_reduce(plan.ranks[world.rank()].host_bytes, Reduction::kSum);
    return world.all_reduce(on_host <= usable(host_memory_limit_bytes()) ? 1 : 0, Reduction::kMin) == 1;
  });
}

}  // namespace throng
