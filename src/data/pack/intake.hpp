// What happens to each sample between its source and the spool: it is decoded, in threads, perhaps aligned or shrunk,
// and then either kept or noted as bad.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "data/pack/bad_samples.hpp"
#include "data/pack/landmark_table.hpp"
#include "data/pack/pack.hpp"
#include "data/workers.hpp"

namespace throng::pack {

class Intake {
 public:
  /// Collective.
  Intake(const Options& options, const std::vector<Source>& sources, const Path& scratch, const Communicator& ranks,
         int threads);

  /// Sources rise.
  void add(int64_t source, RawSample&& sample);
  /// Waits until every sample is in `spool` or in `bad`.
  void finish();

  Spool spool;
  ClassTable classes;
  BadSamples bad;
  std::vector<int64_t> images_by_argument;
  int64_t most_pixels = 0;

 private:
  struct Item {
    int64_t source;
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
  std::optional<LandmarkTable> landmarks_;
  std::vector<Item> arriving_;
  int64_t arriving_bytes_ = 0;
  std::vector<Item> decoding_;
  std::vector<Image> pictures_;  ///< one for each thread
  std::mutex large_picture_;
  Workers workers_;
};

}  // namespace throng::pack
