#include "comm/failure.hpp"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <exception>
#include <thread>

#include "comm/mpi.hpp"
#include "comm/session.hpp"
#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/files.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "core/timer.hpp"

namespace throng {
namespace {

constexpr double kWaitForOthers_s = 1.5;

MPI_Comm failing_ranks = MPI_COMM_NULL;  ///< a copy of the world that only the failure handler uses
std::thread::id main_thread;
int world_rank = 0;
int world_size = 1;
std::array<char, 256> own_host{};

struct Failure {
  std::string message = "stopped for an unknown reason. Please report this.";
  ExitStatus status = ExitStatus::kFailure;
  bool agreed = false;  ///< whether it is an AgreedError, which all ranks throw together
};

Failure current_failure() {
  try {
    if (const std::exception_ptr error = std::current_exception()) std::rethrow_exception(error);
  } catch (const std::exception& error) {
    return {message_of(error), status_of(error), dynamic_cast<const AgreedError*>(&error) != nullptr};
  } catch (...) {
    return {};
  }
  return {};
}

bool completes_soon(MPI_Request& request) {
  const Stopwatch waiting;
  int done = 0;
  while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0) {
    if (waiting.seconds() > kWaitForOthers_s) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return done != 0;
}

/// Whether every rank fails with this same message at about this time, as happens with a bad deck.
bool is_shared_by_all(const std::string& message) {
  const uint64_t hash = std::hash<std::string>{}(message);
  static uint64_t common[2];  // static, since MPI may still write to it after the wait has timed out
  common[0] = hash;
  common[1] = ~hash;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, common, 2, MPI_UINT64_T, MPI_BAND, failing_ranks, &request);
  return completes_soon(request) && common[0] == hash && common[1] == ~hash;
}

std::string describe_location() {
  const Activity activity = current_activity();
  const std::string step = activity.step > 0 ? fmt::format(", step {}", activity.step) : "";
  return fmt::format("rank {} ({}){}, {}: ", world_rank, host_name(), step, activity.phase);
}

/// Replaces MPI's signal handler, which allocates, and so can hang on the lock of a corrupt heap.
void report_crash(int number) {
  const Activity activity = current_activity();
  std::array<char, 512> line{};
  const auto written = fmt::format_to_n(
      line.data(), line.size(), "error: rank {} ({}), step {}, {}: crashed with signal {}. Please report this.\n",
      world_rank, own_host.data(), activity.step, activity.phase, number);
  [[maybe_unused]] const auto ignored = write(STDERR_FILENO, line.data(), written.out - line.data());
  std::array<void*, 32> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  std::raise(number);  // SA_RESETHAND has restored the default action, which ends the process
}

void catch_crashes() {
  host_name().copy(own_host.data(), own_host.size() - 1);
  void* frame = nullptr;
  backtrace(&frame, 1);  // the first call loads a library, which is not safe inside a signal handler
  struct sigaction action{};
  action.sa_handler = report_crash;
  action.sa_flags = SA_RESETHAND;
  for (const int number : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigaction(number, &action, nullptr);
}

[[noreturn]] void end_job() {
  static std::atomic_flag ending;
  while (ending.test_and_set()) pause();  // another thread is already ending the process

  std::signal(SIGTERM, SIG_IGN);  // the launcher sends it once any rank exits, and it would hide our exit status
  const Failure failure = current_failure();
  const int status = static_cast<int>(failure.status);
  const bool may_call_mpi = std::this_thread::get_id() == main_thread || mpi_allows_threads();
  const bool shared = world_size == 1 || (may_call_mpi && is_shared_by_all(failure.message));
  if (!shared || world_rank == 0) {
    const bool plain = shared && current_activity().step == 0 && (failure.agreed || status == 2);
    log_from_any_rank("error: " + (plain ? "" : describe_location()) + failure.message);
  }
  remove_temporaries();
  std::fflush(nullptr);
  if (world_size > 1 && may_call_mpi) {
    if (!shared) MPI_Abort(MPI_COMM_WORLD, status);
    // The launcher kills all ranks when the first one exits, so they wait until rank 0 has printed the error.
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibarrier(failing_ranks, &request);
    completes_soon(request);
  }
  _exit(status);
}

}  // namespace

void install_failure_handler() {
  main_thread = std::this_thread::get_id();
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world_size);
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &failing_ranks), "MPI_Comm_dup");
  std::set_terminate(end_job);
  catch_crashes();
}

}  // namespace throng
