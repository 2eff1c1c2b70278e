// The classifier head, with its classes divided among ranks. It is outside autograd: embeddings and labels go in, and
// the loss and the embeddings' gradients come out. It holds neither a dense gradient nor an fp32 batch x classes
// matrix.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "comm/collectives.hpp"
#include "config/deck.hpp"
#include "head/centre_store.hpp"
#include "head/class_sampler.hpp"
#include "kernels/softmax.hpp"

namespace throng {

/// Means over the global batch, equal on all of the head's ranks.
struct HeadReport {
  double loss = 0;
  double embedding_norm = 0;
  double target_cosine = 0;
};

/// AdaFace's running statistics of the embeddings' norms.
struct NormStatistics {
  double mean = 0;
  double std = 0;
};

/// A step is begin_step(), score() for each round in order, a synchronisation of the device, report(), and update()
/// unless the step is skipped. None of them allocates or waits for the device.
class ShardedHead {
 public:
  ShardedHead(const Deck& deck, const HeadShape& shape, const Device& device, Collectives& ranks);

  /// `labels` has one entry for each of shape().rows(), which may be kNoLabel.
  void begin_step(int64_t step, std::span<const int64_t> labels, double loss_scale = 1);
  /// Collective. Every rank passes the round's raw embeddings, and gets its share of the gradient of the batch's mean
  /// loss: the shares are to be summed. Both are fp32.
  void score(int64_t round, Buffer embeddings, Buffer gradient);
  HeadReport report() const;
  void update(double lr);

  /// Between steps, and collective: for each of up to a round's rows, how many of all classes score at least as high as
  /// the label's, without a margin. The arguments are on the host.
  std::vector<float> count_better_classes(Buffer embeddings, std::span<const int64_t> labels);

  const HeadShape& shape() const { return shape_; }
  CentreStore& store() { return store_; }
  const CentreStore& store() const { return store_; }
  NormStatistics norm_statistics() const { return norms_; }
  void set_norm_statistics(NormStatistics norms) { norms_ = norms; }

 private:
  /// One tile of the sampled classes, for some rows of the batch.
  struct Tile {
    Range slots;  ///< those that hold a class
    Buffer rows;
    Buffer centres;
    Buffer cosines;
    Buffer exponentials;
    Buffer maxima;
  };

  Tile tile(int64_t index, Range rows) const;
  kernels::Samples samples(Range rows) const;
  void exponentiate(const Tile& tile, Range rows);
  void sum_centres();
  void update_norm_statistics();

  HeadSettings settings_;
  HeadShape shape_;
  Device device_;
  Collectives& ranks_;
  CentreStore store_;
  ClassSampler sampler_;
  NormStatistics norms_;
  kernels::Softmax softmax_;
  int64_t step_ = 0;
  double loss_scale_ = 1;
  std::vector<int64_t> filled_rows_;

  // Held from the first pass to the second.
  Array centres_;
  Array exponentials_;
  Array maxima_;
  Array compact_units_;
  Array partials_;
  Array totals_;
  Array staged_totals_;
  // A round's.
  Array units_;
  Array target_centres_;
  Array weighted_;
  Array all_partials_;
  // A tile's.
  Array cosines_;
  Array embedding_product_;
  Array centre_gradient_;
  // For label smoothing.
  Array ones_;
  Array centre_sum_;
};

}  // namespace throng
