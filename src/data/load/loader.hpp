// Loads one rank's training batches. It reads collectively one window ahead, and decodes in threads one batch ahead.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "comm/communicator.hpp"
#include "data/batch.hpp"
#include "data/training_set.hpp"
#include "io/io_queue.hpp"

namespace throng {

class Tokenizer;

/// Each position in a step's global batch gets the same pixels and label on any number of ranks. The constructor,
/// next() and the destructor are collective over `readers`, run on the main thread, and submit jobs to `io` at points
/// that depend only on the step.
class Loader {
 public:
  /// `mine` is this rank's positions in the global batch. The ranks' ranges must be consecutive, and may be uneven.
  /// A batch has the pixels, the label and the `views`, and with a `tokenizer` its captions' tokens.
  Loader(const Deck& deck, const TrainingSet& set, const Communicator& readers, IoQueue& io, const Device& device,
         Range mine, int64_t steps_done, const std::vector<View>& views = {}, const Tokenizer* tokenizer = nullptr);
  ~Loader();

  /// Valid until the next call, by which a copy of it must have finished. Wraps over epochs. Of a single data set, each
  /// epoch leaves out its last partial batch.
  Batch next();

  /// How many bytes this rank has read from the shards.
  int64_t bytes_read() const;
  /// How many captions in this rank's batches so far were cut to the tokenizer's context.
  int64_t cut_captions() const;
  /// Whether HDF5 says that every read of images so far was collective.
  bool reads_were_collective() const;

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

/// Refuses a train.batch that is more than an epoch.
void require_whole_batch(const Deck& deck, const TrainingSet& set);

/// Estimates a Loader's host memory, given its rank's images in each batch. `set` is null if it is not yet packed.
int64_t loader_bytes(const Deck& deck, int readers, int64_t images_of_rank, const TrainingSet* set,
                     const std::vector<View>& views = {}, const Tokenizer* tokenizer = nullptr);

}  // namespace throng
