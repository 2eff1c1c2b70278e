// What this process is doing, for error messages and the watchdog.
#pragma once

#include <cstdint>

namespace throng {

struct Activity {
  int64_t step = 0;                ///< 0 outside training
  const char* phase = "start-up";  ///< a string literal
  uint64_t beats = 0;              ///< grows whenever the process gets somewhere
};

/// The main thread calls these two. Both count as a beat.
void enter_step(int64_t step);
void enter_phase(const char* literal);

/// Says that a long phase is still getting somewhere. Any thread may call it.
void beat();

/// Names the phase of a helper thread, for errors that it raises.
void set_thread_phase(const char* literal);

/// The main thread's activity, or on a helper thread that has named one, its own phase.
Activity current_activity();

}  // namespace throng
