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
#include "comm/inbox.hpp"
#include "data/pack/spool.hpp"
#include "io/shard_file.hpp"

namespace throng::pack {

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
  /// The same by turns. The result must not outlive this.
  Manifests manifests();
  /// The places in all_runs() of this rank's turns.
  Range own_runs() const { return mine_; }

 private:
  const Communicator& ranks_;
  std::vector<Run> runs_;
  Range mine_;  ///< this rank's runs
  SpoolReader reader_;
};

/// The merge. A rank holds 16 bytes for each image of its share, a buffer for each of its runs, and one shard.
class Shuffle {
 public:
  /// Collective. `assignments` are by the turns of spool.manifests(). The first round will begin at `first_shard`.
  Shuffle(SpoolShare& spool, Assignments assignments, int64_t shards, int64_t first_shard, const Communicator& ranks);

  /// How many shards of about `shard_bytes` images of this RunHeader::weight make.
  static int64_t count_shards(int64_t weight, int64_t shard_bytes);
  /// A key that puts an image at `place` among the `images` of shard number `shard` of `shards`.
  static uint64_t key_at(int64_t shard, int64_t shards, int64_t place, int64_t images);

  /// Collective. Brings each rank the images of shard `first_shard` + its rank. Rounds follow each other without a gap.
  void run_round(int64_t first_shard);
  /// The images of this rank's shard in the last round, in their stored order. Empty on a rank that got no shard.
  std::vector<SampleToStore> samples(int output) const;

 private:
  struct OpenRun {
    SpoolReader::Records records;
    std::vector<Assignment> assignments;  ///< [images of the run] indexed by Record::arrival
  };
  struct ImageHeader;

  int64_t next_shard() const;
  void take_next();

  const Communicator& ranks_;
  Partition shards_;  ///< the values of a key's leading bits that fall into each shard
  std::vector<OpenRun> runs_;
  std::vector<std::pair<uint64_t, size_t>> heap_;  ///< each unfinished run's next key and its index, the least on top
  std::string outgoing_;                           ///< the images for the next all-to-all
  Inbox received_;                                 ///< the images of the last round
};

}  // namespace throng::pack
