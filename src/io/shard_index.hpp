// The index of a packed data set: the one small file that says what its shards hold. docs/formats.md describes it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.hpp"
#include "plan/block_table.hpp"

namespace throng {

/// The newest format that this program reads. Only a set with captions needs it, so any other is written as version 1.
constexpr int64_t kDatasetVersion = 2;
constexpr int64_t dataset_version(bool has_captions) { return has_captions ? 2 : 1; }
/// No stored caption is longer, and none is empty.
constexpr int64_t kMaxCaptionBytes = 16384;
constexpr std::string_view kIndexName = "dataset.h5";

/// Many strings end to end.
struct StringTable {
  std::string bytes;
  std::vector<int64_t> offsets{0};  ///< [strings + 1] where each begins in `bytes`

  int64_t size() const { return std::ssize(offsets) - 1; }
  std::string_view operator[](int64_t index) const {
    return std::string_view(bytes).substr(offsets[index], offsets[index + 1] - offsets[index]);
  }
  void push_back(std::string_view text) { offsets.push_back(std::ssize(bytes += text)); }
};

struct DatasetInfo {
  Path folder;
  int64_t images = 0;
  int64_t classes = 0;
  std::string fingerprint;    ///< a hash of the images, labels, captions and order; not of the names or the folder
  int64_t most_pixels = 0;    ///< the pixels of the largest image
  bool has_captions = false;  ///< then every image has one
  BlockTable blocks;          ///< its bytes count the captions too
  std::vector<int64_t> shard_numbers;     ///< [shards] the numbers in their file names
  std::vector<int64_t> shard_digests;     ///< [shards] each holds its own too, which shows up a foreign shard
  std::vector<int64_t> shard_file_bytes;  ///< [shards] as they were packed; empty if the index does not say

  Path shard_path(int64_t shard) const;
};

Path shard_path(const Path& folder, int64_t number);

/// Takes one string of a list, which is valid during the call.
using VisitString = std::function<void(int64_t index, std::string_view text)>;

/// These throw an InputError if the index is damaged, or newer than this program.
DatasetInfo read_index(const Path& folder);
StringTable read_class_names(const Path& folder);
/// Calls `visit` with each of `labels` in turn, and holds one slab of names at a time. It may throw an InputError. The
/// checksum covers all names at once, so it is left to check_class_names(), which holds as little.
void visit_class_names(const Path& folder, Range labels, const VisitString& visit);
void check_class_names(const Path& folder);

}  // namespace throng
