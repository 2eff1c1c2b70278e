// Reads a packed data set's images as they are stored, with their names and without decoding them.
#pragma once

#include <optional>
#include <string_view>

#include "io/io_queue.hpp"
#include "io/shard_file.hpp"

namespace throng {

/// What tells a file's bytes from all others: XXH3-128.
struct ContentHash {
  uint64_t low = 0;
  uint64_t high = 0;

  static ContentHash of(std::span<const std::byte> bytes);
  bool operator==(const ContentHash&) const = default;
};

/// It holds one block, and one shard's names. Nothing here communicates. Ascending numbers are the fastest to read.
class StoredImages {
 public:
  /// Both must outlive it.
  StoredImages(const DatasetInfo& dataset, IoQueue& io) : dataset_(dataset), io_(io) {}
  StoredImages(const StoredImages&) = delete;
  StoredImages& operator=(const StoredImages&) = delete;
  ~StoredImages();

  /// `image` is a number in the stored order. The result is valid until the next call of the same function. A damaged
  /// image or shard ends the job.
  const StoredSample& sample(int64_t image);
  /// These two read no image.
  std::string_view name(int64_t image);
  int64_t source_row(int64_t image);

 private:
  /// Opens the shard that holds `image`, and returns the image's place in it.
  int64_t open_shard_of(int64_t image);

  const DatasetInfo& dataset_;
  IoQueue& io_;
  std::optional<ShardReader> shard_;
  Range shard_images_;
  StringTable names_;                 ///< [shard images]
  std::vector<int64_t> source_rows_;  ///< [shard images]
  BlockContents block_;
  Range block_images_;
};

}  // namespace throng
