#include "run/job_requests.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "comm/signals.hpp"
#include "config/deck.hpp"
#include "core/host.hpp"
#include "core/log.hpp"

namespace throng {
namespace {

const Stopwatch process_age;

std::optional<double> seconds_left(const CheckpointSettings& settings) {
  std::optional<double> left;
  if (settings.wall_minutes > 0) left = 60 * settings.wall_minutes - process_age.seconds();
  const char* variable = std::getenv("SLURM_JOB_END_TIME");
  if (const double end = variable != nullptr ? std::strtod(variable, nullptr) : 0; end > 0) {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    // A job that is running past its end has had its limit raised, which the variable does not follow.
    if (end > now.count()) left = std::min(left.value_or(end), end - now.count());
  }
  return left;
}

}  // namespace

JobRequests::JobRequests(const Deck& deck, const Communicator& world)
    : settings_(deck.checkpoint), rank_(world.rank()) {
  catch_stop_signals();
  if (const std::optional<double> left = seconds_left(settings_)) {
    end_by_s_ = *left - std::min(settings_.wall_margin_s, *left / 4);
  }
}

bool JobRequests::time_is_short() {
  if (since_poll_) longest_step_s_ = std::max(longest_step_s_, since_poll_->seconds());
  since_poll_.emplace();
  // Going on now means finishing this step and the next before the checkpoint, which may be slower than any so far.
  // One that is still being written has to end first, and takes at least as long as it has so far.
  const double checkpoint_s = std::max(longest_checkpoint_s_, is_writing_ ? since_checkpoint_.seconds() : 0);
  return end_by_s_ && age_.seconds() + 2 * longest_step_s_ + (is_writing_ ? 3 : 2) * checkpoint_s >= *end_by_s_;
}

bool JobRequests::must_stop() {
  if (const char* signal = take_stop_signal(); signal != nullptr && !std::exchange(stopping_, true)) {
    log_from_any_rank(fmt::format("rank {} ({}) received {}: stopping with a checkpoint", rank_, host_name(), signal));
  }
  if (rank_ == 0 && time_is_short() && !std::exchange(stopping_, true)) {
    log_info("the time limit is near: stopping with a checkpoint");
  }
  return stopping_;
}

Requests JobRequests::poll(int64_t step) {
  must_stop();
  const bool by_steps = settings_.every_steps > 0 && step % settings_.every_steps == 0;
  const bool by_clock =
      rank_ == 0 && settings_.every_minutes > 0 && since_checkpoint_.seconds() >= 60 * settings_.every_minutes;
  return {.checkpoint = stopping_ || by_steps || by_clock, .stop = stopping_};
}

void JobRequests::checkpoint_started() {
  is_writing_ = true;
  since_checkpoint_.lap();
  if (since_poll_) since_poll_.emplace();  // the stall was no part of a step
}

void JobRequests::checkpoint_written(double seconds) {
  is_writing_ = false;
  longest_checkpoint_s_ = std::max(longest_checkpoint_s_, seconds);
  since_checkpoint_.lap();
}

}  // namespace throng
