// What happens to each sample between its source and the spool: it is decoded, in threads, perhaps aligned or shrunk,
// and then either kept or noted as bad.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "core/workers.hpp"
#include "data/pack/pack.hpp"
#include "data/pack/sources/landmark_table.hpp"

namespace throng::pack {

class Intake {
 public:
  /// Collective.
  Intake(const Options& options, const std::vector<Source>& sources, RunWriter& spool, const Path& scratch,
         const Communicator& ranks, int threads);

  void add(Position position, RawSample&& sample);
  /// Of the samples that have been added, and are not in the spool yet.
  int64_t bytes_under_way() const { return arriving_bytes_ + decoding_bytes_; }
  /// Waits until every sample is in the spool.
  void drain();

 private:
  struct Item {
    Position position;
    RawSample sample;
    int64_t pixels = 0;
    uint64_t key = 0;
  };

  void turn();
  void examine(Item& item, Image& picture);
  void transform(Item& item, const Image& picture) const;
  void store(const Item& item);

  const Options& options_;
  const std::vector<Source>& sources_;
  RunWriter& spool_;
  bool has_bad_sample_ = false;
  std::optional<LandmarkTable> landmarks_;
  std::vector<Item> arriving_;
  int64_t arriving_bytes_ = 0;
  std::vector<Item> decoding_;
  int64_t decoding_bytes_ = 0;
  std::vector<Image> pictures_;  ///< one for each thread
  std::mutex large_picture_;
  Workers workers_;
};

}  // namespace throng::pack
