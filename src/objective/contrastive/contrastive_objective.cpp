#include "objective/contrastive/contrastive_objective.hpp"

#include <cmath>

#include "device/tf32.hpp"

namespace throng {

int64_t ContrastiveObjective::bytes(const Deck& deck, const ContrastiveTiling& tiling) {
  const int64_t floats = 2 * (tiling.pairs + tiling.padded_pairs()) * tiling.dimensions + 3 * tiling.pairs;
  const int64_t doubles = (tiling.pairs + kernels::kTermParts) * kernels::kPairTerms + kernels::kNumbers;
  return floats * 4 + doubles * 8 + ContrastiveSweep::bytes(tiling) +
         (deck.objective == ObjectiveKind::kClip ? ClipLoss::bytes(tiling) : 0);
}

ContrastiveObjective::ContrastiveObjective(const ObjectiveSetup& setup, const ContrastiveTiling& tiling)
    : setup_(setup),
      images_(setup.device, DType::kFloat32, tiling.pairs, tiling.dimensions),
      texts_(setup.device, DType::kFloat32, tiling.padded_pairs(), tiling.dimensions),
      image_sums_(setup.device, DType::kFloat32, tiling.pairs, tiling.dimensions),
      text_sums_(setup.device, DType::kFloat32, tiling.padded_pairs(), tiling.dimensions),
      norms_(setup.device, DType::kFloat32, tiling.pairs, 2),
      cosines_(setup.device, DType::kFloat32, tiling.pairs),
      terms_(setup.device, DType::kFloat64, tiling.pairs, kernels::kPairTerms),
      pairs_{images_, texts_, image_sums_, text_sums_, norms_, cosines_, terms_},
      term_parts_(setup.device, DType::kFloat64, kernels::kTermParts, kernels::kPairTerms),
      numbers_(setup.device, DType::kFloat64, kernels::kNumbers),
      staged_numbers_(Array::staging(setup.device, DType::kFloat64, kernels::kNumbers)),
      sweep_(setup, tiling, pairs_) {
  if (setup.deck.objective == ObjectiveKind::kClip) clip_.emplace(setup, tiling, pairs_, numbers_);
}

void ContrastiveObjective::score(Range /*wave*/) {
  setup_.clock.enter("head");
  // A scale of 100 would turn the rounding of 16-bit cosines into large errors of the logits, so the tiles are always
  // fp32. A GPU that trains in 16 bits rounds their factors to TF32, which has three more bits than bf16.
  const Tf32Scope tf32(setup_.deck.train.precision != Precision::kFloat32);
  kernels::read_scalars(setup_.log_scale.value, setup_.bias.value, numbers_);
  kernels::begin_pairs(setup_.embeddings, pairs_);
  clip_ ? clip_->score(sweep_) : score_sigmoids();

  // CLIP's loss is the mean of two directions. A softmax ignores a bias, so there that has no gradient.
  const auto divisor = static_cast<double>((clip_ ? 2 : 1) * setup_.deck.train.batch);
  const StepValues* step = setup_.inputs.on_device();
  kernels::finish_pairs(pairs_, numbers_, step, divisor, setup_.gradients);
  kernels::sum_terms(terms_, term_parts_, step, divisor, numbers_, setup_.log_scale.gradient, setup_.bias.gradient);
  sweep_.wait(setup_.group.all_reduce(numbers_.slice({kernels::kMeanLoss, kernels::kMeanLoss + 1}), Reduction::kSum));
  queue_copy(numbers_, staged_numbers_);
}

// A sigmoid needs nothing from other tiles, so one walk gives the loss and the gradients.
void ContrastiveObjective::score_sigmoids() {
  sweep_.differentiate(/*follows_survey=*/false, [&](const ContrastiveSweep::Tile& tile) {
    kernels::sigmoid_slopes(numbers_, terms_.slice(tile.images), tile.cosines);
  });
  kernels::sigmoid_pair_terms(numbers_, cosines_, terms_);
}

std::vector<double> ContrastiveObjective::report() const {
  const double* numbers = staged_numbers_.as<double>();
  std::vector<double> reported{numbers[kernels::kMeanLoss], numbers[kernels::kLogitScale]};
  if (!clip_) reported.push_back(numbers[kernels::kLogitBias]);
  return reported;
}

void ContrastiveObjective::update() {
  if (setup_.log_scale.gradient.size() == 0) return;
  kernels::clamp_scalar(setup_.log_scale.value, 0, static_cast<float>(std::log(setup_.deck.contrastive.max_scale)));
}

}  // namespace throng
