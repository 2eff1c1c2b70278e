// Takes a job's checkpoints to the disk one at a time: at once, or from a copy while training goes on.
#pragma once

#include <functional>
#include <future>
#include <optional>

#include "device/array.hpp"
#include "io/checkpoint_writer.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// Only the main thread calls it.
class CheckpointSaver {
 public:
  /// From now on checkpoints are written in the background. The memory for their copy is taken here and kept, so that
  /// a host which lacks it shows that before step 0, and a stall is not spent on page faults.
  void use_copy(int64_t bytes);

  /// Runs `commit`, which owns and commits `writer`. With a copy it returns as soon as that is made, and a failure
  /// later on ends the job. The checkpoint before must have been collected.
  void start(CheckpointWriter& writer, std::function<void()> commit);

  /// The seconds that the last checkpoint took in all, once, when it is on the disk. Nothing while it is not, unless
  /// `wait` is set. Does not communicate.
  std::optional<double> collect(bool wait);

 private:
  Array copy_;  ///< [bytes] on the host
  std::future<void> written_;
  double seconds_ = 0;             ///< the background thread's, until `written_` is ready
  std::optional<IoQueue> thread_;  ///< a queue of its own, so that a long write does not hold up the loader's reads
};

}  // namespace throng
