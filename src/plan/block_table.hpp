// Where a packed data set's images lie: a few numbers for each shard and block, and nothing for each image.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/partition.hpp"
#include "core/units.hpp"

namespace throng {

/// No block is larger, unless it is one image.
constexpr int64_t kMaxBlockBytes = 2 * kMiB;
/// What an image counts for in a block or window beyond its own bytes, so that tiny images cannot overfill memory.
constexpr int64_t kSampleOverheadBytes = 64;

/// A block is a run of images in one shard. Blocks, images and bytes are numbered through the whole data set, and each
/// list ends with the total.
struct BlockTable {
  std::vector<int64_t> first_block{0};  ///< of each shard
  std::vector<int64_t> first_image{0};  ///< of each block
  std::vector<int64_t> first_byte{0};   ///< of each block

  int64_t shards() const { return std::ssize(first_block) - 1; }
  int64_t blocks() const { return first_block.back(); }
  Range blocks_of(int64_t shard) const { return {first_block[shard], first_block[shard + 1]}; }
  Range images_of(Range blocks) const { return {first_image[blocks.begin], first_image[blocks.end]}; }
  Range bytes_of(Range blocks) const { return {first_byte[blocks.begin], first_byte[blocks.end]}; }
  Range images_of(int64_t block) const { return images_of(Range{block, block + 1}); }
  Range bytes_of(int64_t block) const { return bytes_of(Range{block, block + 1}); }
  /// The memory that a block takes.
  int64_t weight(int64_t block) const {
    return bytes_of(block).size() + kSampleOverheadBytes * images_of(block).size();
  }

  int64_t shard_of(int64_t block) const {
    return std::ranges::upper_bound(first_block, block) - first_block.begin() - 1;
  }
  int64_t block_of(int64_t image) const {
    return std::ranges::upper_bound(first_image, image) - first_image.begin() - 1;
  }
};

}  // namespace throng
