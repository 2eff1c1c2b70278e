// Reads a window's blocks with all ranks together, and sends each encoded sample to the rank that will decode it.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "config/data_keys.hpp"
#include "formats/image.hpp"
#include "io/shard_file.hpp"
#include "plan/sample_order.hpp"

namespace throng {

/// About what a rank reads, sends and receives at a time. A window takes as many such rounds as it needs.
constexpr int64_t kRoundBytes = 8 * kMiB;

/// One rank's samples of a window.
struct WindowShare {
  struct Sample {
    int64_t position;  ///< in the epoch
    int64_t label;
    int64_t source_row;
    int64_t size;
    int64_t offset;  ///< in `bytes`
  };

  std::vector<std::byte> bytes;
  std::vector<Sample> samples;  ///< by position

  const Sample& at(int64_t position) const;
  Bytes bytes_of(const Sample& sample) const { return std::span(bytes).subspan(sample.offset, sample.size); }
};

class WindowReader {
 public:
  /// Collective. `mine` is this rank's positions in a batch.
  WindowReader(const DatasetInfo& dataset, const DataSettings& settings, uint64_t seed, const Communicator& ranks,
               Range mine);

  /// These two are collective jobs of the IoQueue. The first refuses a data set that has lost a shard.
  void check_shards() const;
  /// Only the samples at `wanted` positions are sent.
  void read(const Window& window, Range wanted, WindowShare& share);

  int64_t bytes_read() const { return bytes_read_; }
  bool was_collective() const { return collective_; }

 private:
  std::optional<ShardReader> open(int64_t shard) const;
  void read_blocks(const std::optional<ShardReader>& shard, std::span<const int64_t> blocks);
  void replace_damaged(int64_t epoch, bool already_logged);
  const StoredSample& substitute(int64_t epoch, int64_t image);
  void exchange(const Window& window, int64_t first_index, Range wanted, WindowShare& share);
  int64_t images_in(std::span<const int64_t> blocks) const;

  const DatasetInfo& dataset_;
  Communicator ranks_;
  h5::ParallelAccess access_;
  OnBadSample on_bad_;
  uint64_t seed_;
  std::vector<int64_t> batch_ends_;  ///< of each rank's positions
  BlockContents contents_;
  BlockContents spare_;  ///< the block that substitutes last came from
  int64_t spare_block_ = -1;
  std::vector<std::vector<std::byte>> substitutes_;
  std::vector<std::byte> outgoing_;
  std::vector<std::byte> incoming_;
  std::atomic<int64_t> bytes_read_ = 0;
  std::atomic<bool> collective_ = true;
};

}  // namespace throng
