// How a loader draws on each of the training set's data sets, and the memory that this takes. Nothing here reads.
#pragma once

#include <cstdint>
#include <vector>

#include "data/training_set.hpp"
#include "plan/sample_mix.hpp"

namespace throng {

/// A stream is one data set's samples, pass after pass, each pass in an order of its own. The ranks have no say in it.
struct StreamPlan {
  const TrainingSet::Part* part;
  uint64_t seed;
  double share;          ///< of all samples
  int64_t pass_samples;  ///< all of its images; or if it is the only stream, as many as fill whole batches
  int64_t window_bytes;  ///< its part of data.window
  /// A set that lasts only a few batches is read once for so many passes, if they fit in its window.
  int64_t passes_in_window = 1;
};

/// One for each set that is drawn. They point into `set`.
std::vector<StreamPlan> plan_streams(const Deck& deck, const TrainingSet& set);
SampleMix mix_of(const std::vector<StreamPlan>& streams);

/// What decides the memory that a stream takes on one rank, in bytes of encoded images.
struct StreamLoad {
  int64_t window_bytes;  ///< the largest window
  int64_t batch_bytes;   ///< its part of a global batch
  int64_t rank_bytes;    ///< the most of that which goes to the rank
  int64_t slack_bytes;   ///< by how much a batch may exceed batch_bytes

  /// The most of one window that goes to the rank.
  int64_t share_bytes() const;
  /// All that the rank holds of the stream, as one of `readers`.
  int64_t held_bytes(int readers) const;
};

StreamLoad load_of(const StreamPlan& stream, const SampleMix& mix, int64_t batch, int64_t images_of_rank);

}  // namespace throng
