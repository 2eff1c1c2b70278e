// One data set's encoded samples for one rank, read collectively one window ahead.
#pragma once

#include <deque>
#include <future>
#include <list>
#include <vector>

#include "data/load/stream_plan.hpp"
#include "data/load/window_reader.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// Its samples are numbered through all of its passes, as in SampleMix. Everything but wait_for() is collective over
/// `readers`, and runs on the main thread.
class SampleStream {
 public:
  struct Sample {
    Bytes image;
    int64_t label;  ///< in the training set
    int64_t source_row;
    std::string_view caption;
  };

  /// This is the stream `index` of `mix`, which must outlive it, as must the plan's part. `mine` is this rank's
  /// positions in the global batch, and `first_step` the first batch that will be asked for, counted from 0.
  SampleStream(const Deck& deck, const StreamPlan& plan, const SampleMix& mix, int64_t index,
               const Communicator& readers, IoQueue& io, Range mine, int64_t first_step);
  SampleStream(const SampleStream&) = delete;
  SampleStream& operator=(const SampleStream&) = delete;
  ~SampleStream();

  /// Lets go of earlier batches, and queues the reads that this one needs. Two windows are held, the current and the
  /// next, unless a batch spans more.
  void prepare(int64_t step);
  /// One of this rank's samples in the batch that was prepared last. Any thread may call it.
  Sample wait_for(int64_t number) const;

  const WindowReader& reader() const { return reader_; }

 private:
  /// A window that holds some of this rank's samples.
  struct Slot {
    Range numbers;
    std::shared_future<void> ready;
    WindowShare share;
  };

  Range numbers_of(int64_t step) const;
  int64_t first_pass(int64_t first_step) const;
  void read_window(int64_t first_number);
  bool has_any_of(Range numbers) const;
  Slot& take_slot();

  StreamPlan plan_;
  const SampleMix& mix_;
  int64_t index_;
  int64_t batch_;  ///< the global batch size
  Range mine_;
  int64_t share_bytes_;  ///< the expected size of this rank's share of a window
  IoQueue& io_;
  SampleOrder order_;
  WindowReader reader_;
  std::deque<int64_t> window_ends_;  ///< the number after the last sample of each window that is held
  std::shared_future<void> last_read_;
  WindowShare no_samples_;  ///< the share of a window that has none for this rank
  std::list<Slot> slots_;   ///< those in use, oldest first
  std::list<Slot> idle_;    ///< those whose memory waits to be reused
};

}  // namespace throng
