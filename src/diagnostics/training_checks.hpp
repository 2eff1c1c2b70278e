// Whole training steps of a small model on the job's ranks, run in two ways that must agree.
#pragma once

#include <vector>

#include "comm/communicator.hpp"
#include "core/files.hpp"
#include "diagnostics/finding.hpp"

namespace throng {

/// Collective. Writes a checkpoint into `folder`, reads it back, and resumes from it beside the run that went on. All
/// ranks must see the folder. The files are removed.
std::vector<Finding> check_checkpoint(const Communicator& ranks, const Device& device, const Path& folder);

struct GraphFindings {
  std::vector<Finding> findings;
  bool all_replayed = true;  ///< false if a capture failed, so that plain steps were compared with plain ones
};

/// Collective, and for a GPU. Steps that are replayed from graphs must equal steps that are launched one by one.
GraphFindings check_graphs(const Communicator& ranks, const Device& device);

}  // namespace throng
