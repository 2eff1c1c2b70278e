// Takes each sample from its source to the spool. Threads decode it, and perhaps align or shrink it, and then it is
// either stored or recorded as bad. One batch of samples is decoded while the next one arrives.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "core/workers.hpp"
#include "data/pack/class_table.hpp"
#include "data/pack/sources/landmark_table.hpp"
#include "data/pack/spool.hpp"

namespace throng::pack {

/// The name in the data set of an image of source number `index`. A command may hold a password, so only its number is
/// used. A packed set's images keep their names.
std::string stored_name(const std::vector<Source>& sources, int64_t index, const std::string& name);

class Intake {
 public:
  /// Collective.
  Intake(const Options& options, const std::vector<Source>& sources, RunWriter& spool, const Path& scratch,
         const Communicator& ranks, int threads);

  void add(Position position, RawSample&& sample);
  /// The size of the samples that have been added and are not yet in the spool.
  int64_t pending_bytes() const { return arriving_bytes_ + decoding_bytes_; }
  /// Waits until every sample is in the spool.
  void drain();
  /// Collective, once all samples are in.
  void finish(const Communicator& ranks) const;

 private:
  struct Item {
    Position position;
    RawSample sample;
    int64_t pixels = 0;
    uint64_t key = 0;  ///< decides the sample's place in the shuffled data set
  };

  void start_next_batch();
  void decode(Item& item, Image& picture);
  void transform(Item& item, const Image& picture) const;
  void store(Item& item);

  const Options& options_;
  const std::vector<Source>& sources_;
  ClassNaming naming_;
  RunWriter& spool_;
  bool has_bad_sample_ = false;
  std::optional<LandmarkTable> landmarks_;
  std::vector<Item> arriving_;
  int64_t arriving_bytes_ = 0;
  std::vector<Item> decoding_;
  int64_t decoding_bytes_ = 0;
  std::vector<Image> pictures_;  ///< [threads] memory to decode into
  std::mutex large_picture_;     ///< lets only one thread at a time decode a very large picture
  Workers workers_;
};

}  // namespace throng::pack
