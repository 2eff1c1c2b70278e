// Reads a window's blocks in teams of ranks (read_schedule.hpp), and sends each encoded sample to the rank that will
// decode it.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "comm/sparse_exchange.hpp"
#include "config/data_keys.hpp"
#include "data/load/read_schedule.hpp"
#include "data/load/stream_plan.hpp"
#include "formats/images/image.hpp"
#include "io/shard_file.hpp"
#include "plan/sample_order.hpp"

namespace throng {

/// Precedes each encoded sample in a message between ranks.
struct SampleHeader {
  int64_t position;  ///< its number in its stream
  int64_t label;
  int64_t source_row;
  int64_t size;              ///< of the encoded image, in bytes
  int64_t caption_size = 0;  ///< of the caption that follows it
};
constexpr int64_t kSampleHeaderBytes = sizeof(SampleHeader);

/// The samples of a window that one rank will decode, still encoded.
struct WindowShare {
  struct Sample : SampleHeader {
    int64_t offset;  ///< where the image starts in `bytes`
  };

  std::vector<std::byte> bytes;  ///< the encoded images, each with its caption, end to end
  std::vector<Sample> samples;   ///< sorted by position, once the window has been read

  /// `content` is the image, and then any caption.
  void add(const SampleHeader& header, Bytes content) {
    samples.push_back({header, std::ssize(bytes)});
    bytes.insert(bytes.end(), content.begin(), content.end());
  }
  const Sample& at(int64_t position) const;
  Bytes bytes_of(const Sample& sample) const { return std::span(bytes).subspan(sample.offset, sample.size); }
  std::string_view caption_of(const Sample& sample) const {
    return {reinterpret_cast<const char*>(bytes.data()) + sample.offset + sample.size,
            static_cast<size_t>(sample.caption_size)};
  }
};

class WindowReader {
 public:
  /// Turns a sample's number in the stream into its number in the run.
  using RunNumber = std::function<int64_t(int64_t number)>;

  /// Collective. `mine` is this rank's positions in a batch.
  WindowReader(const StreamPlan& stream, const DataSettings& settings, const Communicator& ranks, Range mine,
               RunNumber run_number);

  /// Refuses a data set that has lost a shard. This and read() are collective, and must run as jobs of the IoQueue.
  void check_shards() const;
  /// Fills `share` with this rank's samples of `passes`, as far as their numbers in the stream are `wanted`. These are
  /// windows of the same blocks, which are read once. `wanted` ends before any sample that a pass leaves out.
  void read(std::span<const Window> passes, Range wanted, WindowShare& share);

  int64_t bytes_read() const { return bytes_read_; }
  bool was_collective() const { return collective_; }

 private:
  /// A range of `outgoing_` that goes to one rank.
  struct OutgoingMessage {
    int rank;
    Range bytes;
  };

  void open(int64_t shard);
  void read_blocks(std::span<const int64_t> blocks);
  void replace_damaged(int64_t epoch, bool already_logged);
  const StoredSample& substitute(int64_t epoch, int64_t image);
  void add_to_messages(std::span<const Window> passes, int64_t first_index, Range wanted);
  void exchange_messages(WindowShare& share);

  const DatasetInfo& dataset_;
  Communicator ranks_;
  ReadSchedule schedule_;
  Communicator team_;
  SparseExchange exchange_;
  h5::ParallelAccess access_;
  OnBadSample on_bad_;
  uint64_t seed_;
  int64_t pass_samples_;
  RunNumber run_number_;
  std::vector<int64_t> batch_ends_;   ///< [ranks] where each rank's positions in a batch end
  int64_t shard_number_ = -1;         ///< the shard that the team is reading
  std::optional<ShardReader> shard_;  ///< empty if that shard is missing or damaged
  BlockContents contents_;
  BlockContents spare_;  ///< the block from which a damaged image's substitute was last taken
  int64_t spare_block_ = -1;
  std::vector<std::vector<std::byte>> substitutes_;  ///< the bytes of the substitutes in contents_
  std::deque<std::string> substitute_captions_;
  std::vector<std::byte> outgoing_;  ///< a round's samples, each after its header
  std::vector<OutgoingMessage> messages_;
  std::atomic<int64_t> bytes_read_ = 0;
  std::atomic<bool> collective_;
};

}  // namespace throng
