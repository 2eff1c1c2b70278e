#include "comm/session.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "comm/failure.hpp"
#include "comm/mpi.hpp"
#include "core/log.hpp"

namespace throng {

Session::Session() {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  set_log_rank(rank);
  install_failure_handler();
}

Session::~Session() { MPI_Finalize(); }

bool mpi_allows_threads() {
  int provided = 0;
  check_mpi(MPI_Query_thread(&provided), "MPI_Query_thread");
  return provided == MPI_THREAD_MULTIPLE;
}

int cores_of_rank(const Communicator& node) {
  cpu_set_t mine;
  CPU_ZERO(&mine);
  sched_getaffinity(0, sizeof(mine), &mine);
  int sharing = 0;
  for (cpu_set_t other : node.all_gather(mine)) {
    CPU_AND(&other, &other, &mine);
    sharing += CPU_COUNT(&other) > 0 ? 1 : 0;
  }
  const char* chosen = std::getenv("OMP_NUM_THREADS");
  const long cores = chosen != nullptr ? std::strtol(chosen, nullptr, 10) : CPU_COUNT(&mine) / std::max(1, sharing);
  return static_cast<int>(std::max(1L, cores));
}

}  // namespace throng
