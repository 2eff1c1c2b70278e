#include "objective/contrastive/contrastive_spec.hpp"

#include "core/error.hpp"
#include "objective/contrastive/contrastive_objective.hpp"
#include "plan/traffic.hpp"

namespace throng {
namespace {

int64_t sent_bytes(const ContrastiveTiling& tiling, bool is_clip) {
  const int64_t of_block = sent_in_all_gather(tiling.block_texts() * tiling.dimensions * 4, tiling.ranks);
  // Every block is gathered, and its sums are scattered. CLIP gathers all but one of them a second time.
  const int64_t of_walk = 2 * tiling.blocks * of_block + sent_in_all_reduce(sizeof(double), tiling.ranks);
  return of_walk + (is_clip ? (tiling.blocks - 1) * of_block + ClipLoss::sent_bytes(tiling) : 0);
}

double flops(const ContrastiveTiling& tiling, bool is_clip) {
  const double of_image = 2.0 * static_cast<double>(tiling.block_texts() * tiling.dimensions);
  const int64_t in_walk = tiling.blocks * tiling.pairs;
  // The cosines and the two sums. CLIP forms all tiles but the last a second time.
  const int64_t in_last_tile = tiling.pairs - (tiling.tiles_per_block() - 1) * tiling.tile_images;
  return of_image * static_cast<double>(3 * in_walk + (is_clip ? in_walk - in_last_tile : 0));
}

class ContrastiveSpec final : public ObjectiveSpec {
 public:
  ContrastiveSpec(const Deck& deck, TileLimits limits)
      : is_clip_(deck.objective == ObjectiveKind::kClip), limits_(limits) {
    metrics = {"scale"};
    if (!is_clip_) metrics.emplace_back("bias");
    summary = fmt::format("The loss is {}'s, over all {} pairs of the batch.", is_clip_ ? "CLIP" : "SigLIP",
                          deck.train.batch);
  }

  ObjectiveCost cost(const Job& job, const Layout& layout, int rank) const override {
    const ContrastiveTiling tiling = tiling_of(job.deck, layout, rank, job.space);
    return {.work_bytes = ContrastiveObjective::bytes(job.deck, tiling),
            .sent_bytes = sent_bytes(tiling, is_clip_),
            .scoring_flops = flops(tiling, is_clip_)};
  }

  std::unique_ptr<Objective> make(const ObjectiveSetup& setup) const override {
    const ContrastiveTiling tiling = tiling_of(setup.deck, setup.layout, setup.world.rank(), setup.device.space);
    require(setup.log_scale.value.size() == 1, "a contrastive objective must be given the tower's scale");
    for (const Buffer& rows : {setup.embeddings, setup.gradients}) {
      require(rows.rows >= tiling.pairs && rows.columns == 2 * tiling.dimensions,
              "a contrastive objective must be given a row of two embeddings for each of the rank's samples");
    }
    require(is_clip_ || setup.bias.value.size() == 1, "SigLIP must be given the tower's bias");
    return std::make_unique<ContrastiveObjective>(setup, tiling);
  }

 private:
  ContrastiveTiling tiling_of(const Deck& deck, const Layout& layout, int rank, Space space) const {
    if (layout.is_split()) deck.refuse("layout.head_ranks", "must be 0, since there is no head.");
    return {deck, layout, rank, space, limits_};
  }

  bool is_clip_;
  TileLimits limits_;
};

}  // namespace

std::shared_ptr<const ObjectiveSpec> contrastive_spec(const Deck& deck, TileLimits limits) {
  require(deck.is_contrastive(), "the deck's objective must be clip or siglip");
  return std::make_shared<ContrastiveSpec>(deck, limits);
}

}  // namespace throng
