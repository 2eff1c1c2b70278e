// Merges the spool's sorted runs into the contents of shards. Each shard holds one range of the samples' keys.
//
// Each rank merges its share of the runs, which it reads once from start to end. In a round the ranks build as many
// consecutive shards as there are ranks, and send each image to the rank that builds its shard.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "comm/communicator.hpp"
#include "data/pack/spool.hpp"
#include "io/shard_file.hpp"

namespace throng::pack {

/// A pack writes the main data set, and perhaps a held-out one.
constexpr int kMaxOutputs = 2;

/// Where the images of a class go.
struct Destination {
  int32_t output = -1;  ///< 0 for the main data set, 1 for the held-out one, and -1 if the class is dropped
  int32_t label = 0;
};

/// Collective. Gives the destination of each of this rank's class keys.
using FindDestinations = std::function<std::vector<Destination>(const StringTable& class_keys)>;

/// This rank's share of a spool that is complete.
class SpoolShare {
 public:
  /// `runs` are those of all ranks, in the same order on each.
  SpoolShare(const Path& scratch, std::vector<Run> runs, const Communicator& ranks);

  const std::vector<Run>& all_runs() const { return runs_; }
  SpoolReader& reader() { return reader_; }
  /// Collective. Visits this rank's runs, each with its index in all_runs(). So that `visit` may communicate, it is
  /// called equally often on all ranks: a rank that has no run left passes -1 and an empty manifest.
  void for_each_manifest(const std::function<void(int64_t place, const Manifest&)>& visit);

 private:
  const Communicator& ranks_;
  std::vector<Run> runs_;
  Range mine_;  ///< this rank's runs
  SpoolReader reader_;
};

/// The merge. A rank holds 16 bytes for each image of its share, a buffer for each of its runs, and one shard.
class Shuffle {
 public:
  /// Collective. Labels the images, and numbers each output's rows in the order of the sources. The first round will
  /// begin at `first_shard`.
  Shuffle(SpoolShare& spool, const FindDestinations& find_destinations, int64_t shards, int64_t first_shard,
          const Communicator& ranks);

  /// How many shards of about `shard_bytes` the runs make.
  static int64_t count_shards(const std::vector<Run>& runs, int64_t shard_bytes);

  /// Collective. Brings each rank the images of shard `first_shard` + its rank. Rounds follow each other without a gap.
  void run_round(int64_t first_shard);
  /// The images of this rank's shard in the last round, in their stored order. Empty on a rank that got no shard.
  std::vector<SampleToStore> samples(int output) const;

 private:
  struct Assignment {
    Destination destination;
    int64_t row = 0;  ///< the image's place in the order of the sources, among those of its output
  };
  struct OpenRun {
    SpoolReader::Records records;
    std::vector<Assignment> assignments;  ///< [images of the run] indexed by Record::arrival
  };
  struct ImageHeader;

  void number_rows(const std::vector<Manifest::Stretch>& stretches);
  int64_t next_shard() const;
  void take_next(std::string& outgoing);

  const Communicator& ranks_;
  Partition shards_;  ///< the values of a key's leading bits that fall into each shard
  std::vector<OpenRun> runs_;
  std::vector<std::pair<uint64_t, size_t>> heap_;  ///< each unfinished run's next key and its index, the least on top
  std::vector<std::vector<std::byte>> received_;   ///< the images of the last round, as each all-to-all brought them
};

}  // namespace throng::pack
