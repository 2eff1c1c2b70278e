// CLIP's loss: each image's softmax over all texts, and each text's over all images.
#pragma once

#include "objective/contrastive/sweep.hpp"

namespace throng {

/// One walk over the tiles finds both kinds of softmax, and a second finds both gradients.
class ClipLoss {
 public:
  /// What one allocates, and what it sends in a step besides the sweep's blocks.
  static int64_t bytes(const ContrastiveTiling& tiling);
  static int64_t sent_bytes(const ContrastiveTiling& tiling);

  ClipLoss(const ObjectiveSetup& setup, const ContrastiveTiling& tiling, const kernels::Pairs& pairs, Buffer numbers);

  /// Sets the pairs' sums, losses and slopes. Collective.
  void score(ContrastiveSweep& sweep);

 private:
  void open_softmaxes(ContrastiveSweep& sweep);
  void join_columns(ContrastiveSweep& sweep);

  Collectives& ranks_;
  kernels::OwnColumns own_;
  Buffer terms_;
  Buffer numbers_;
  Array of_rows_;               ///< [3, pairs] fp32: the memory of rows_, but for the pairs' cosines
  Array of_columns_;            ///< [4, padded batch] fp32: that of columns_
  Array own_peaks_;             ///< [padded batch] fp32: the columns' peaks among this rank's images
  Array bands_;                 ///< for kernels::add_to_columns()
  kernels::Softmaxes rows_;     ///< of this rank's images
  kernels::Softmaxes columns_;  ///< of all ranks' texts
};

}  // namespace throng
