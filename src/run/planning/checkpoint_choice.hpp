// Whether a job writes its checkpoints in the background, which takes a copy of the state in host memory.
#pragma once

#include <string>

#include "comm/communicator.hpp"
#include "plan/memory_plan.hpp"

namespace throng {

struct CheckpointChoice {
  Job job;             ///< with checkpoint.write settled: its plan holds the copy if there is one
  std::string reason;  ///< a sentence that says which way, and why
};

/// For `plan`: as a job under `limits` would choose.
CheckpointChoice choose_checkpoint_writing(const Job& job, const MemoryLimits& limits);

/// For `train`: by the memory of every rank's host. Collective, and the same on all ranks.
CheckpointChoice choose_checkpoint_writing(const Job& job, const Communicator& world);

}  // namespace throng
