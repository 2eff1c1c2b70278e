#include "comm/watchdog.hpp"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <string_view>
#include <utility>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/log.hpp"

namespace throng {
namespace {

constexpr double kLongestPulse_s = 5;
constexpr int kTicksPerPulse = 4;
/// Heartbeats are read twice, this many pulses apart, so that a late pulse is not taken for a frozen rank.
constexpr int kPulsesBetweenReadings = 4;
constexpr auto kFileSystemTimeout = std::chrono::seconds(20);
constexpr unsigned kWaitForReport_s = 3;
/// The rank that reports a stall creates this file, so that no other rank reports it again.
constexpr const char* kStalledFile = "stalled";

bool is_slow(std::string_view phase) { return phase == "start-up" || phase == "checkpoint" || phase == "evaluation"; }

[[noreturn]] void exit_after_report() {
  sleep(kWaitForReport_s);  // the launcher kills all ranks when one exits, so let the reporting rank print first
  _exit(static_cast<int>(ExitStatus::kFailure));
}

[[noreturn]] void end_process(const Path& folder, const std::string& message) {
  if (!is_first_to_create(folder / kStalledFile)) exit_after_report();
  log_from_any_rank("error: " + message);
  _exit(static_cast<int>(ExitStatus::kFailure));
}

}  // namespace

Watchdog::Watchdog(const WatchdogSettings& settings, const Communicator& world, Path folder, OnStall on_stall)
    : settings_(settings),
      pulse_s_(std::min(kLongestPulse_s, settings.timeout_s / 10)),
      folder_(std::move(folder)),
      on_stall_(std::move(on_stall)),
      heartbeat_{.rank = world.rank(), .host = host_name()},
      allowed_s_(settings.timeout_s * settings.slow_factor),
      judge_(folder_, world.rank()) {
  world.agree_on_root([&] {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
      const std::string name = entry.path().filename().string();
      if (name.starts_with("node-") || name.starts_with(kJudgeFile) || name == kStalledFile) {
        std::filesystem::remove(entry.path());
      }
    }
    std::filesystem::create_directories(folder_);
  });
  const Communicator node = world.node();
  file_ = folder_ / fmt::format("node-of-rank-{}", node.all_reduce<int64_t>(world.rank(), Reduction::kMin));
  slot_ = node.rank();
  pulse(current_activity().phase);
  pulsing_.emplace(pulse_s_, [this] { pulse(current_activity().phase); });
  watching_.emplace(pulse_s_ / kTicksPerPulse, [this] { watch(); });
}

Watchdog::~Watchdog() {
  watching_.reset();
  pulsing_.reset();
  pulse(kFinishedPhase);
}

void Watchdog::pulse(const char* phase) {
  heartbeat_.step = current_activity().step;
  heartbeat_.phase = phase;
  heartbeat_.idle_s = idle_s_;
  heartbeat_.allowed_s = allowed_s_;
  ++heartbeat_.pulse;
  write_heartbeat(file_, slot_, heartbeat_);
}

void Watchdog::measure_idleness() {
  const Activity activity = current_activity();
  // A long gap between ticks is not idle time: it means that the scheduler had suspended the job.
  const double tick_s = std::min(tick_clock_.lap(), pulse_s_);
  if (first_step_ == 0) first_step_ = activity.step;
  const bool slow = is_slow(activity.phase) || activity.step == first_step_;
  allowed_s_ = settings_.timeout_s * (slow ? settings_.slow_factor : 1);
  if (std::exchange(beats_, activity.beats) == activity.beats) {
    idle_s_ = idle_s_ + tick_s;
  } else {
    idle_s_ = 0;
    last_reading_.reset();
    looked_at_s_.reset();
    judge_.resign();
  }
}

void Watchdog::watch() {
  measure_idleness();
  // The first of the two readings comes early, so that the second falls when the allowed time runs out.
  const double gap_s = kPulsesBetweenReadings * pulse_s_;
  if (stalled_ || idle_s_ < allowed_s_ - gap_s) return;
  if (looked_at_s_ && idle_s_ < std::max<double>(*looked_at_s_ + gap_s, allowed_s_)) return;
  std::optional<Heartbeats> reading = read_or_end();
  if (reading && last_reading_) {
    if (const auto cause = explain_stall(*last_reading_, *reading, settings_.timeout_s)) stall(*cause);
  }
  last_reading_ = std::move(reading);
  looked_at_s_ = idle_s_;
}

std::optional<Heartbeats> Watchdog::read_if_judge() {
  // Some launchers leave the other ranks running when the judge exits.
  if (std::error_code ignored; std::filesystem::exists(folder_ / kStalledFile, ignored)) exit_after_report();
  if (!judge_.claim()) return std::nullopt;
  return read_heartbeats(folder_);
}

/// Reads the heartbeats under a timeout, since the run folder's file system may be what has stalled.
std::optional<Heartbeats> Watchdog::read_or_end() {
  auto reading = std::async(std::launch::async, &Watchdog::read_if_judge, this);
  while (reading.wait_for(kFileSystemTimeout) != std::future_status::ready) {
    if (current_activity().beats != beats_) continue;
    const Activity activity = current_activity();
    log_from_any_rank(
        fmt::format("error: rank {} ({}), step {}, {}: stalled, and {} does not answer. Check its file system.",
                    heartbeat_.rank, heartbeat_.host, activity.step, activity.phase, folder_.string()));
    _exit(static_cast<int>(ExitStatus::kFailure));
  }
  return reading.get();
}

void Watchdog::stall(const std::string& cause) {
  stalled_ = true;
  const std::string message = fmt::format(
      "{} The watchdog ended the job after {:.0f} s without progress. The same command resumes it; if it was only "
      "slow, raise watchdog.timeout_s.",
      cause, idle_s_.load());
  if (!on_stall_) end_process(folder_, message);
  on_stall_(message);
}

}  // namespace throng
