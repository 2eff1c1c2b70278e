// Whether a file system takes collective HDF5 transfers from all ranks, and how fast.
#pragma once

#include <string>

#include "comm/communicator.hpp"
#include "core/files.hpp"

namespace throng {

struct IoFindings {
  std::string fault;  ///< on this rank; empty if all was well
  double written_bytes_per_s = 0;
  double read_bytes_per_s = 0;  ///< of data just written, so perhaps from a cache
};

/// Collective. Each rank writes about `bytes` to one new file in `folder` and reads another rank's part back. The file
/// is removed.
IoFindings check_collective_io(const Communicator& ranks, const Path& folder, int64_t bytes);

}  // namespace throng
