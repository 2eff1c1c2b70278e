// Writes a complete spool as the shards and the index of one or two data sets, in their staging folders.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/pack/output.hpp"
#include "data/pack/shuffle.hpp"
#include "io/string_parts.hpp"

namespace throng::pack {

/// The data set itself, and then any held-out one. The first one's scratch folder holds the spool.
using Outputs = std::vector<OutputFolder*>;

/// Writes one shard on each rank in a round. After each round, rank 0 lists its shards in a scratch file, from which a
/// later attempt can resume. Every call but shards_written() is collective.
class DatasetWriter {
 public:
  /// Keeps the shards that earlier attempts recorded, up to the first round in which a file has changed.
  DatasetWriter(Outputs outputs, int64_t attempt, const Communicator& ranks, bool has_captions = false);

  int64_t shards_written() const { return shards_written_; }
  /// Each rank writes one more of the `shards` in all. `weight` is RunHeader::weight, summed over all runs.
  void write_round(Shuffle& shuffle, int64_t shards, int64_t weight);
  /// Writes an output's index, and returns its fingerprint. Only rank 0 reads `class_names`.
  std::string write_index(int output, int64_t classes, const StringParts& class_names, int64_t most_pixels) const;

 private:
  struct Block {
    int64_t output;
    int64_t shard_number;
    int64_t shard_digest;
    uint64_t shard_stamp;  ///< the file_stamp() of the shard
    int64_t images;
    int64_t bytes;
  };

  Path record_path(int64_t first_shard) const;
  uint64_t stamp_of(const Block& block) const;
  bool resume_round();
  void record_round(const std::vector<Block>& blocks, int64_t end_shard);

  Outputs outputs_;
  int64_t attempt_;
  const Communicator& ranks_;
  bool has_captions_;
  int64_t shards_written_ = 0;
  std::vector<Block> blocks_;  ///< on rank 0, in the order of their shards
};

/// For rank 0. Whether the index with this fingerprint and all its shards exist, either staged or published.
bool is_written(const OutputFolder& output, const std::string& fingerprint);

/// Collective. Moves the staged data sets into their output folders, and opens them.
std::vector<DatasetInfo> publish(const Outputs& outputs, const Communicator& ranks);

}  // namespace throng::pack
