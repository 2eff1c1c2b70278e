// One rank's part of `clip` or `siglip`. docs/contrastive-loss.md describes the method.
#pragma once

#include <optional>

#include "objective/contrastive/clip_loss.hpp"
#include "objective/contrastive/sweep.hpp"

namespace throng {

/// It has no state of its own: the scale and the bias are the tower's.
class ContrastiveObjective final : public Objective {
 public:
  /// What one allocates on its device.
  static int64_t bytes(const Deck& deck, const ContrastiveTiling& tiling);

  ContrastiveObjective(const ObjectiveSetup& setup, const ContrastiveTiling& tiling);

  void begin_step(const Batch& /*batch*/) override {}
  void score(Range wave) override;
  std::vector<double> report() const override;
  void update() override;

 private:
  void score_sigmoids();

  ObjectiveSetup setup_;
  Array images_, texts_, image_sums_, text_sums_, norms_, cosines_, terms_;  ///< the memory of pairs_
  kernels::Pairs pairs_;
  Array term_parts_;      ///< for kernels::sum_terms()
  Array numbers_;         ///< [kernels::kNumbers] fp64: the loss, the scale and the bias
  Array staged_numbers_;  ///< the same, on the host
  ContrastiveSweep sweep_;
  std::optional<ClipLoss> clip_;  ///< empty under `siglip`
};

}  // namespace throng
