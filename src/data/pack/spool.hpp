// The external shuffle. Each sample has a pseudo-random key, and a data set is its samples in the order of their keys.
// Ranks write sorted runs to scratch files; a shard is then one range of keys, collected from every run.
#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <functional>
#include <string_view>
#include <vector>

#include "comm/communicator.hpp"
#include "formats/plain_file.hpp"
#include "io/shard_file.hpp"

namespace throng::pack {

/// A stretch of the sources that one rank reads in order. Pieces sort as the sources do.
struct Piece {
  int64_t source = 0;
  int64_t number = 0;

  auto operator<=>(const Piece&) const = default;
};

/// Where the samples of a class go.
struct Destination {
  int32_t output = -1;  ///< which data set; -1 for none
  int32_t label = 0;
};

struct SpoolSizes {
  int64_t run_bytes = 128 * kMiB;
  int64_t shard_bytes = 256 * kMiB;
};

/// Holds a run or a shard in memory, and 16 bytes for each of this rank's samples.
class Spool {
 public:
  /// All ranks must see `scratch`.
  Spool(Path scratch, const Communicator& ranks, SpoolSizes sizes);

  /// Pieces rise. `own_class` is any small number that means a class to this rank.
  void add(Piece piece, uint64_t key, int32_t own_class, std::string_view name, Bytes bytes);

  /// Collective, once all is added. `destinations` is by own class. Each output numbers its rows in source order.
  void assign(const std::vector<Destination>& destinations, int outputs);

  /// What all ranks added.
  int64_t total_bytes() const;
  /// Called with a shard's number, an output and that output's samples in their stored order.
  using ShardVisitor = std::function<void(int64_t number, int output, std::span<const SampleToStore>)>;
  /// After assign(). Visits this rank's share of the shards.
  void collect(const ShardVisitor& visit) const;

 private:
  struct Run {
    int64_t rank;
    int64_t offset;        ///< in that rank's file
    int64_t first_sample;  ///< among that rank's
  };
  struct PieceSize {
    Piece piece;
    int64_t samples;
  };
  struct Pending {
    uint64_t key;
    uint32_t offset;
    uint32_t index;  ///< in the run, by arrival
  };
  class Shard;

  void write_run();
  std::deque<int64_t> number_rows(const std::vector<Destination>& destinations, int outputs) const;
  Path file_of(const char* kind, int64_t rank) const;

  Path scratch_;
  const Communicator& ranks_;
  SpoolSizes sizes_;
  PlainFile file_;
  std::string records_;
  std::vector<Pending> pending_;
  std::vector<Run> runs_;  ///< this rank's until assign(), and then everyone's
  std::vector<PieceSize> pieces_;
  std::deque<int32_t> classes_;  ///< by arrival
  std::deque<uint32_t> order_;   ///< Pending::index, as written
  int64_t bytes_ = 0;
  int outputs_ = 0;
};

}  // namespace throng::pack
