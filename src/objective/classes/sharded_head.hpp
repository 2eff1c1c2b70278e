// The classifier head, with its classes divided among ranks. It is outside autograd: embeddings and labels go in, and
// the loss and the embeddings' gradients come out. It holds neither a dense gradient nor an fp32 batch x classes
// matrix.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "comm/collectives.hpp"
#include "config/deck.hpp"
#include "kernels/head/softmax.hpp"
#include "objective/classes/centre_store.hpp"
#include "objective/classes/class_sampler.hpp"
#include "objective/classes/sub_centres.hpp"
#include "objective/classes/taught_centres.hpp"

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
/// unless the step is skipped. None of them allocates on the device or waits for it.
class ShardedHead {
 public:
  ShardedHead(const Deck& deck, const HeadShape& shape, const Device& device, Collectives& ranks,
              const StepInputs& inputs);

  /// `labels` has one entry for each of shape().rows(), which may be kNoLabel. A lopsided batch, one that brings this
  /// rank more classes than shape().tiles hold, gets more tiles in the same memory: this rank then passes them all
  /// through the first tile's buffers and forms them again for the update, as head.recompute does.
  void begin_step(std::span<const int64_t> labels);
  /// Whether this step's batch is lopsided. All other steps make the same launches in score() and update().
  bool is_lopsided() const { return sampler_.slots_used() > shape_.slots(); }
  /// Collective. Every rank passes the round's raw embeddings, and gets its share of the gradient of the batch's mean
  /// loss: the shares are to be summed. They are fp32: [round_rows, sent_columns()] and [round_rows, dimensions].
  void score(int64_t round, Buffer embeddings, Buffer gradient);
  HeadReport report() const;
  void update();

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
    Range slots;          ///< its places in the list of sampled classes
    Buffer rows;          ///< [tile_centres] int32: their centres' rows among this rank's
    Buffer centres;       ///< [tile_centres, width]; this and the rest are parts of the arrays of the same names below
    Buffer cosines;       ///< [samples, tile]
    Buffer exponentials;  ///< [samples, tile]
    Buffer maxima;        ///< [samples]
    Buffer winners;       ///< [samples, tile]; empty without SubCentres
  };

  Tile tile(int64_t index, Range rows) const;
  kernels::Samples samples(Range rows) const;
  /// The list of the sampled classes' centres.
  Buffer centre_rows() const { return sub_centres_ ? sub_centres_->centre_rows() : sampler_.rows(); }
  void gather_targets(Range rows, Buffer class_rows, Buffer embeddings);
  void gather_unless_kept(const Tile& tile);
  void form_cosines(const Tile& tile, Range rows, Buffer targets);
  /// A tile's exponentials with a column for each centre.
  Buffer by_centre(const Tile& tile) const;
  void exponentiate(const Tile& tile, Range rows);
  void sum_centres();
  void sum_winners(const Tile& tile);
  void train_centres();
  void update_norm_statistics();

  HeadSettings settings_;
  HeadShape shape_;
  Device device_;
  Collectives& ranks_;
  const StepInputs& inputs_;
  CentreStore store_;
  ClassSampler sampler_;
  std::optional<TaughtCentres> taught_;
  std::optional<SubCentres> sub_centres_;
  NormStatistics norms_;
  DeviceValues<kernels::Softmax> softmax_;
  int64_t tiles_ = 0;                 ///< of this step
  bool keeps_tiles_ = false;          ///< in this step
  std::vector<int64_t> sample_rows_;  ///< the rows of this step that hold a sample

  // The sizes are HeadShape's. "Compute" and "product" are its types of those names, and "held" is tiles_held().
  // Held from score() to update():
  Array centres_;            ///< [held x tile_centres, width] compute: the sampled centres, at unit length
  Array exponentials_;       ///< [held x rows, tile] compute: exp(logit - running maximum)
  Array maxima_;             ///< [held x rows] fp32: the running maximum that each tile was formed against
  Array narrow_embeddings_;  ///< [rows, width] compute: the embeddings at unit length
  Array partials_;           ///< [rows, kPartialColumns] fp32: what this rank knows of each sample
  Array totals_;             ///< [rows, kTotalColumns] fp32: what all ranks together know of it
  Array staged_totals_;      ///< the same, on the host
  // Used within one round:
  Array unit_embeddings_;   ///< [round_rows, width] fp32: the embeddings at unit length
  Array target_centres_;    ///< [round_rows, width] fp32: each sample's own centre, if this rank has it
  Array weighted_centres_;  ///< [round_rows, width] fp32: the sum of exponential x centre
  Array largest_logits_;    ///< [round_rows] fp32
  Array softmax_sums_;      ///< [round_rows, kSummedColumns] fp32
  // Used within one tile:
  Array cosines_;            ///< [product_rows, tile] product; empty where exponentials_ serves
  Array embedding_product_;  ///< [round_rows, width] product
  Array centre_gradient_;    ///< [tile_centres, width] product
  // For label smoothing:
  Array ones_;        ///< [1, tile] compute
  Array centre_sum_;  ///< [1, width] fp32: the sum of this rank's sampled centres; or of each sample's winners
};

}  // namespace throng
