#include "core/log.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "core/activity.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

constexpr int64_t kBarWidth = 20;
constexpr double kBarEvery_s = 0.2;
constexpr double kLineEvery_s = 10;

int log_rank = 0;
std::mutex output_mutex;
bool bar_on_screen = false;

bool draws_bars() {
  const char* choice = std::getenv("THRONG_PROGRESS");
  return choice != nullptr ? std::string_view(choice) == "bar" : isatty(STDERR_FILENO) != 0;
}

size_t terminal_columns() {
  winsize size{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) return size.ws_col;
  const char* columns = std::getenv("COLUMNS");
  return columns != nullptr ? std::max(20L, std::strtol(columns, nullptr, 10)) : 80;
}

/// Replaces any bar on the screen with `text`, in one write so that ranks do not interleave.
void show(const std::string& text, bool is_bar) {
  const std::scoped_lock lock(output_mutex);
  const std::string whole = (bar_on_screen ? "\r\x1b[K" : "") + text;
  std::fwrite(whole.data(), 1, whole.size(), stderr);
  bar_on_screen = is_bar;
}

}  // namespace

void set_log_rank(int rank) { log_rank = rank; }

void log_from_any_rank(std::string_view line) { show(printable(line) + "\n", false); }

void log_line(std::string_view line) {
  if (log_rank == 0) log_from_any_rank(line);
}

Progress::Progress(std::string label, int64_t total, int64_t done)
    : label_(std::move(label)), total_(total), first_(done) {}

Progress::~Progress() {
  if (shown_) show("", false);
}

void Progress::update(int64_t done, std::string_view detail) {
  beat();
  static const bool bar = draws_bars();
  const double now_s = clock_.seconds();
  const bool closes = shown_ && done == total_;
  if (log_rank != 0 || (!closes && now_s - shown_at_s_ < (bar ? kBarEvery_s : kLineEvery_s))) return;
  shown_at_s_ = now_s;
  shown_ = true;

  std::string line = label_;
  if (total_ > 0 && bar) {
    const int64_t filled = std::min(kBarWidth, kBarWidth * done / total_);
    line += fmt::format(" [{}{}]", std::string(filled, '#'), std::string(kBarWidth - filled, '.'));
  }
  line += total_ > 0 ? fmt::format(" {}/{}", done, total_) : fmt::format(" {}", done);
  if (total_ > 0 && done > first_) {
    const double left_s = now_s * static_cast<double>(total_ - done) / static_cast<double>(done - first_);
    line += fmt::format(", {} left", format_duration(std::max(0.0, left_s)));
  }
  if (!detail.empty()) line += fmt::format(", {}", detail);
  if (bar) {
    show(printable(line).substr(0, terminal_columns() - 1), true);
  } else {
    log_line(line);
  }
}

}  // namespace throng
