#include "comm/session.hpp"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "comm/failure.hpp"
#include "comm/mpi.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace throng {
namespace {

/// With the wrong `srun --mpi` plugin, each task starts MPI alone, does the whole job, and reports success.
void refuse_world_of_one() {
  if (std::getenv("THRONG_INDEPENDENT_TASKS") != nullptr) return;
  // The innermost launcher decides: mpirun may itself have been started through srun.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* value = std::getenv(variable);
    if (value == nullptr) continue;
    if (std::strtol(value, nullptr, 10) <= 1) return;
    std::this_thread::sleep_for(
        std::chrono::seconds(3));  // lets the other tasks get here before the launcher kills them
    throw InputError(
        "the launcher started {0} tasks ({1}={0}), but MPI made this one a world of one, so each would do the whole "
        "job alone. Give srun the plugin that this MPI was built for (`srun --mpi=pmix` for Open MPI; `srun "
        "--mpi=list` "
        "shows the choices), or use this MPI's own mpirun. If the tasks are meant to be separate, set "
        "THRONG_INDEPENDENT_TASKS=1.",
        value, variable);
  }
}

/// At every open, Open MPI prepares a shared file pointer, which HDF5 never uses. Two of its components for that make
/// every rank create files beside the opened one: `lockedfile`, even when another is chosen, and `individual`.
/// Excluding all components would make the open fail. Other MPI libraries ignore the variable.
void keep_mpi_io_from_writing_beside_files() { setenv("OMPI_MCA_sharedfp", "^lockedfile,individual", /*replace=*/0); }

}  // namespace

Session::Session() {
  keep_mpi_io_from_writing_beside_files();
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  set_log_rank(rank);
  install_failure_handler();
  std::signal(SIGXFSZ, SIG_IGN);  // exceeding `ulimit -f` then fails the write, whose error names the file
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size == 1) refuse_world_of_one();
}

Session::~Session() { MPI_Finalize(); }

std::string describe_mpi() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
}

bool mpi_allows_threads() {
  int provided = 0;
  check_mpi(MPI_Query_thread(&provided), "MPI_Query_thread");
  return provided == MPI_THREAD_MULTIPLE;
}

}  // namespace throng
