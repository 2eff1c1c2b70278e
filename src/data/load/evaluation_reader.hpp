// Every image of a packed data set once, unaugmented, split over the ranks.
#pragma once

#include <cstdint>
#include <memory>

#include "comm/communicator.hpp"
#include "core/buffer.hpp"
#include "data/augment/transform.hpp"
#include "data/dataset.hpp"
#include "io/io_queue.hpp"

namespace throng {

/// In staging memory on the host.
struct EvaluationBatch {
  Buffer images;       ///< uint8, a row an image: size x size x RGB
  Buffer labels;       ///< int64
  Buffer source_rows;  ///< int64: each image's place in the source, in [0, dataset.images)
};

/// Rank r gets Partition(dataset.images, ranks)[r] of the images in their stored order, which is shuffled. The
/// constructor and the destructor are collective, since ranks that start in the same shard open it together. next() is
/// not, so ranks may take different numbers of batches. A damaged image ends the job.
class EvaluationReader {
 public:
  EvaluationReader(const DatasetInfo& dataset, const Communicator& ranks, IoQueue& io, const Device& device,
                   Framing framing, int64_t batch);
  ~EvaluationReader();

  /// How many images this rank gets.
  int64_t size() const;
  /// Up to `batch` images, valid until the next call; none once all are given. Call it on the main thread.
  EvaluationBatch next();

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace throng
