#include "core/activity.hpp"

#include <atomic>

namespace throng {
namespace {

std::atomic<int64_t> current_step{0};
std::atomic<const char*> main_phase{Activity{}.phase};
std::atomic<uint64_t> beats{0};
thread_local const char* thread_phase = nullptr;

}  // namespace

void beat() { beats.fetch_add(1, std::memory_order_relaxed); }

void enter_step(int64_t step) {
  current_step = step;
  beat();
}

void enter_phase(const char* literal) {
  main_phase = literal;
  beat();
}

void set_thread_phase(const char* literal) { thread_phase = literal; }

Activity current_activity() {
  return {current_step, thread_phase != nullptr ? thread_phase : main_phase.load(), beats};
}

}  // namespace throng
