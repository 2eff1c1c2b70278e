// The contrastive losses on the simulated GPU, through the NCCL back end and graphs.
#include "comm/simulated/nccl.hpp"
#include "objective/contrastive/trial.hpp"
#include "support/fixture.hpp"
#include "support/simulated_gpu.hpp"

namespace throng::test {
namespace {

TEST(SimulatedContrastive, ReplayedStepsSeeNewEmbeddingsAndScalars) {
  const SimulatedGpu gpu;
  for (const NcclLaunches launches : {NcclLaunches::kReturnAtOnce, NcclLaunches::kBlockUntilDone}) {
    const auto ranks = make_simulated_collectives(world(), gpu.device, launches);
    for (const ObjectiveKind kind : {ObjectiveKind::kClip, ObjectiveKind::kSigLip}) {
      const Deck deck = contrastive_deck(kind, 37, 20);
      ContrastiveTrial trial(deck, world(), gpu.device, *ranks, {.tile = {.images = 5, .texts = 15}, .loss_scale = 8});
      for (int64_t step = 1; step <= 3; ++step) {
        const ContrastiveBatch batch = generate_pairs(deck, {.scale = 7.0 * step, .bias = -3.0 * step, .seed = step});
        trial.load(batch);
        trial.step();
        EXPECT_EQ(trial.graphs().replays(), step > 1);
        EXPECT_LE(trial.errors(batch).worst(), 1e-5) << step;
      }
    }
  }
}

TEST(SimulatedContrastive, OnlySixteenBitTrainingTakesTf32) {
  const SimulatedGpu gpu;
  const auto ranks = make_simulated_collectives(world(), gpu.device);
  const auto error_in = [&](Precision precision) {
    const Deck deck = contrastive_deck(ObjectiveKind::kClip, 37, 128, precision);
    const ContrastiveBatch batch = generate_pairs(deck, {.pair_cosine = 0.2, .scale = 100});
    ContrastiveTrial trial(deck, world(), gpu.device, *ranks);
    trial.load(batch);
    trial.step();
    return trial.errors(batch).worst();
  };
  EXPECT_THAT(error_in(Precision::kBFloat16), testing::AllOf(testing::Gt(1e-4), testing::Lt(3e-3)));
  EXPECT_LT(error_in(Precision::kFloat32), 2e-5);
}

}  // namespace
}  // namespace throng::test
