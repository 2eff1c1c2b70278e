#include "comm/signals.hpp"

#include <atomic>
#include <csignal>

namespace throng {
namespace {

std::atomic<int> received{0};
static_assert(std::atomic<int>::is_always_lock_free, "a signal handler may touch only lock-free atomics");

void handle_both(void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;  // not every library retries an interrupted read
  sigaction(SIGUSR1, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

}  // namespace

void catch_stop_signals() {
  handle_both([](int signal) { received = signal; });
}

void release_stop_signals() {
  handle_both(SIG_DFL);
  if (const int signal = received.exchange(0)) std::raise(signal);
}

const char* take_stop_signal() {
  const int signal = received.exchange(0);
  if (signal == 0) return nullptr;
  return signal == SIGUSR1 ? "SIGUSR1" : "SIGTERM";
}

}  // namespace throng
