#include "run/checkpoints/checkpoint_saver.hpp"

#include <chrono>
#include <utility>

#include "core/error.hpp"
#include "core/timer.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

/// For what the plan's figure leaves out: the idle table, which grows, and the row at the end of a rank's share.
constexpr int64_t kSlackBytes = 256 * kKiB;

}  // namespace

void CheckpointSaver::use_copy(int64_t bytes) {
  copy_ = {};  // frees a smaller one first
  copy_ = Array(Device{}, DType::kUInt8, bytes + kSlackBytes);
  if (!thread_) thread_.emplace(/*threaded=*/true);
}

void CheckpointSaver::start(CheckpointWriter& writer, std::function<void()> commit) {
  require(!written_.valid(), "one checkpoint is written at a time");
  const Stopwatch clock;
  if (!thread_) {
    commit();
    seconds_ = clock.seconds();
    std::promise<void> done;
    done.set_value();
    written_ = done.get_future();
    return;
  }
  if (writer.copy_bytes() > copy_.bytes()) use_copy(writer.copy_bytes());
  writer.copy_to(copy_);
  written_ = thread_->submit("checkpoint", [this, clock, commit = std::move(commit)] {
    try {
      commit();
    } catch (const AgreedError& error) {
      // The main threads would each hear of it at another step. Any other kind of error ends the job from here.
      throw Error("{}", error.what());
    }
    seconds_ = clock.seconds();
  });
}

std::optional<double> CheckpointSaver::collect(bool wait) {
  if (!written_.valid()) return std::nullopt;
  if (!wait && written_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return std::nullopt;
  written_.get();
  return seconds_;
}

}  // namespace throng
