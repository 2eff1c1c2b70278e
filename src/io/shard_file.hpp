// One shard of a packed data set: encoded images with their labels, source rows, names, checksums and any captions.
// docs/formats.md describes it.
#pragma once

#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/hdf5.hpp"
#include "io/shard_index.hpp"

namespace throng {

struct SampleToStore {
  std::span<const std::byte> bytes;
  std::string_view name;
  int64_t label = 0;
  int64_t source_row = 0;
  std::string_view caption;  ///< UTF-8; empty for all samples of a data set, or for none
};

/// What the index needs to know of a shard.
struct ShardSummary {
  int64_t digest = 0;
  std::vector<int64_t> block_images;  ///< [blocks]
  std::vector<int64_t> block_bytes;   ///< [blocks]
};

/// Writes and syncs a shard on one rank, in blocks of at most `block_bytes` with each sample's overhead.
ShardSummary write_shard(const Path& path, std::span<const SampleToStore> samples, int64_t block_bytes);

struct StoredSample {
  int64_t image = 0;  ///< its number in the data set
  int64_t label = 0;
  int64_t source_row = 0;
  std::span<const std::byte> bytes;  ///< the image alone
  std::string_view caption;          ///< UTF-8; empty in a set without captions
  bool intact = false;               ///< otherwise only `image` can be trusted
};

/// The samples of some blocks, in order. Reading into the same one again reuses its memory.
struct BlockContents {
  std::vector<std::byte> bytes;
  std::vector<StoredSample> samples;
};

class ShardReader {
 public:
  /// Throws an Error that names no file if the shard is missing, cut short or from another data set.
  ShardReader(const DatasetInfo& dataset, int64_t shard);
  /// Opening and closing are collective, and so is read() if `access` says so. A failure may be met by only some of the
  /// ranks, so it has to end the job.
  ShardReader(const DatasetInfo& dataset, int64_t shard, const Communicator& ranks, const h5::ParallelAccess& access);

  /// `blocks` must be in ascending order, and may be none.
  void read(std::span<const int64_t> blocks, BlockContents& contents) const;
  bool last_read_was_collective() const { return bytes_.last_transfer_was_collective(); }

  int64_t shard() const { return shard_; }
  /// The name and the row that each image had in the source. Not collective, so open the shard alone.
  StringTable names() const;
  std::vector<int64_t> source_rows() const;
  /// The same for each image's label and its bytes without the caption. No image is read, so no checksum vouches for
  /// them.
  std::vector<int64_t> labels() const;
  std::vector<int64_t> image_bytes() const;

 private:
  ShardReader(const DatasetInfo& dataset, int64_t shard, h5::File file);

  const DatasetInfo& dataset_;
  int64_t shard_;
  h5::File file_;
  h5::Dataset bytes_;
  h5::Dataset offsets_;
  h5::Dataset labels_;
  h5::Dataset source_rows_;
  h5::Dataset checksums_;
};

/// Empty if ShardReader can open the shard, and otherwise a sentence without its full stop that says why not.
std::string shard_fault(const DatasetInfo& dataset, int64_t shard);

/// The same, but a readable file that has the size that the index gives is taken for whole without being opened.
std::string quick_shard_fault(const DatasetInfo& dataset, int64_t shard);

/// The sentence that shard_fault() gives for a shard whose ShardReader has thrown `error`.
std::string describe_shard_fault(const DatasetInfo& dataset, int64_t shard, const std::exception& error);

/// Names images in messages: "data/shard-00012.h5, image 88123 (id_4471/0003.jpg)". Never throws for damage.
class ImageNamer {
 public:
  explicit ImageNamer(const DatasetInfo& dataset) : dataset_(dataset) {}
  std::string operator()(int64_t image);

 private:
  const DatasetInfo& dataset_;
  int64_t shard_ = -1;
  StringTable names_;
};

/// The one-dimensional arrays that shards and the index are made of.
void write_list(const h5::File& file, const std::string& name, Buffer values);
std::vector<int64_t> read_list(const h5::File& file, const std::string& name);
/// Reads what write_string_parts() wrote, and throws if it fails its checksum.
StringTable read_strings(const h5::File& file, const std::string& name);

}  // namespace throng
