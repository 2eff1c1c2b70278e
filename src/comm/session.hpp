// MPI's lifetime.
#pragma once

#include "comm/communicator.hpp"

namespace throng {

/// Starts MPI, with or without a launcher, and from then on turns any uncaught exception into the end of the job.
/// Refuses a launcher's tasks that MPI has not joined into one world.
class Session {
 public:
  Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();
};

/// The library's name and version.
std::string describe_mpi();

/// Whether threads other than the main one may call MPI.
bool mpi_allows_threads();

}  // namespace throng
