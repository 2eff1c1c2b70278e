#include "comm/signals.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

namespace throng {
namespace {

std::atomic<int> received{0};
static_assert(std::atomic<int>::is_always_lock_free, "a signal handler may touch only lock-free atomics");

struct StopSignal {
  int number;
  const char* name;
  bool may_stay_ignored;
};

constexpr auto kStopSignals = std::to_array<StopSignal>({{SIGUSR1, "SIGUSR1", false},
                                                         {SIGTERM, "SIGTERM", false},
                                                         {SIGINT, "SIGINT", true},
                                                         {SIGHUP, "SIGHUP", true},
                                                         {SIGPIPE, "SIGPIPE", true}});

void handle_all(void (*handler)(int)) {
  for (const StopSignal& signal : kStopSignals) {
    struct sigaction action{};
    sigaction(signal.number, nullptr, &action);
    if (signal.may_stay_ignored && action.sa_handler == SIG_IGN) continue;
    action = {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;  // not every library retries an interrupted read
    if (signal.number == SIGINT) action.sa_flags |= SA_RESETHAND;
    sigaction(signal.number, &action, nullptr);
  }
}

}  // namespace

void catch_stop_signals() {
  handle_all([](int signal) { received = signal; });
}

void release_stop_signals() {
  handle_all(SIG_DFL);
  if (const int signal = received.exchange(0)) std::raise(signal);
}

const char* take_stop_signal() {
  const auto* signal = std::ranges::find(kStopSignals, received.exchange(0), &StopSignal::number);
  return signal != kStopSignals.end() ? signal->name : nullptr;
}

}  // namespace throng
