// Messages and progress, all on standard error. Only rank 0 speaks, unless a function says otherwise.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/timer.hpp"

namespace throng {

void set_log_rank(int rank);

/// Writes a line from this rank, whichever it is. Control characters in users' text are shown, not obeyed.
void log_from_any_rank(std::string_view line);
void log_line(std::string_view line);

template <class... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

/// A bar with the time left on a terminal, and a plain line now and then in a log file.
/// THRONG_PROGRESS=bar or lines overrides the choice, since a launcher hides the terminal from its ranks.
class Progress {
 public:
  /// A `total` of 0 means that it is unknown. `done` is where a resumed task starts.
  Progress(std::string label, int64_t total, int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Cheap to call often. Counts as a beat for the watchdog.
  void update(int64_t done, std::string_view detail = {});

 private:
  std::string label_;
  int64_t total_;
  int64_t first_;
  Stopwatch clock_;
  double shown_at_s_ = 0;
  bool shown_ = false;
};

}  // namespace throng
