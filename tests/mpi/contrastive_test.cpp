// CLIP's and SigLIP's losses against their reference, on any ranks and on any device.
#include <cmath>

#include "device/allocation_meter.hpp"
#include "objective/contrastive/trial.hpp"
#include "plan/traffic.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

/// A prime, so that no ranks share it evenly.
constexpr int64_t kBatch = 37;
constexpr int64_t kDimensions = 20;
/// On up to five ranks, several blocks and several tiles in each, of which the last are short.
constexpr TileLimits kSmallTiles{.images = 3, .texts = 15};

/// Counts what the ranks' operations send, as the plan does.
class CountingCollectives final : public Collectives {
 public:
  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  Ticket all_reduce(Buffer values, Reduction reduction) override {
    sent_bytes += sent_in_all_reduce(values.bytes(), size());
    return inner_->all_reduce(values, reduction);
  }
  Ticket all_gather(Buffer mine, Buffer all) override {
    sent_bytes += sent_in_all_gather(all.bytes(), size());
    return inner_->all_gather(mine, all);
  }
  Ticket reduce_scatter(Buffer all, Buffer mine) override {
    sent_bytes += sent_in_all_gather(all.bytes(), size());
    return inner_->reduce_scatter(all, mine);
  }
  Ticket broadcast(Buffer /*values*/, int /*root*/) override { throw Error("a broadcast is not counted"); }
  Ticket exchange(std::span<const Transfer> /*transfers*/) override { throw Error("an exchange is not counted"); }
  void wait(Ticket ticket) override { inner_->wait(ticket); }
  void progress() override { inner_->progress(); }
  void synchronise() override { inner_->synchronise(); }

  int64_t sent_bytes = 0;

 private:
  std::unique_ptr<Collectives> inner_ = make_collectives(world(), device());
};

class Contrastive : public testing::TestWithParam<ObjectiveKind> {
 protected:
  static bool is_clip() { return GetParam() == ObjectiveKind::kClip; }

  ContrastiveTrial make_trial(const TrialOptions& options = {.tile = kSmallTiles}) {
    return {deck_, world(), device(), ranks_, options};
  }

  void expect_as_reference(const ContrastiveBatch& batch, const TrialOptions& options = {.tile = kSmallTiles},
                           double bound = 1e-5) {
    ContrastiveTrial trial = make_trial(options);
    trial.load(batch);
    trial.step();
    const ContrastiveErrors errors = trial.errors(batch);
    EXPECT_LE(errors.loss, bound);
    EXPECT_LE(errors.embeddings, bound);
    EXPECT_LE(errors.log_scale, bound);
    EXPECT_LE(errors.bias, bound);
  }

  Deck deck_ = contrastive_deck(GetParam(), kBatch, kDimensions);
  CountingCollectives ranks_;
};

TEST_P(Contrastive, MatchesTheReferenceInAnyTiles) {
  for (const TileLimits tile : {TileLimits{}, kSmallTiles, TileLimits{100, 1}, TileLimits{1, 100}, TileLimits{5, 30}}) {
    SCOPED_TRACE(fmt::format("{} x {}", tile.images, tile.texts));
    expect_as_reference(generate_pairs(deck_, {}), {.tile = tile});
  }
}

TEST_P(Contrastive, MatchesWhenSomeRanksHaveTwiceTheOthersShare) {
  deck_.train.micro_batch = 6;
  deck_.train.batch = 6 * (world().size() + 1);
  deck_.layout.wave = 2;
  expect_as_reference(generate_pairs(deck_, {}));
}

TEST_P(Contrastive, MatchesWithOneOrTwoPairsOnARank) {
  deck_.train.batch = world().size() + 1;
  expect_as_reference(generate_pairs(deck_, {.pair_cosine = 0.1}));
}

TEST_P(Contrastive, MatchesInTilesOfSeveralBandsAndStrips) {
  deck_.train.batch = 701;
  expect_as_reference(generate_pairs(deck_, {.distinct = 23}), {});
}

TEST_P(Contrastive, MatchesAtTheLargestScales) {
  expect_as_reference(generate_pairs(deck_, {.scale = 100}), {.tile = kSmallTiles}, 5e-5);
  // fp32 holds a cosine to about 1e-7, and so here a logit to 1e-3.
  expect_as_reference(generate_pairs(deck_, {.scale = 10000}), {.tile = kSmallTiles}, 2e-3);
}

// All logits lie near -90, so that exp(logit) and exp(logit - scale) both underflow.
TEST_P(Contrastive, MatchesWhenAllCosinesAreFarBelowZero) {
  ContrastiveBatch batch = generate_pairs(deck_, {.scale = 100});
  for (int64_t pair = 0; pair < kBatch; ++pair) {
    batch.pairs[2 * pair * kDimensions] = 32;
    batch.pairs[(2 * pair + 1) * kDimensions] = -32;
  }
  expect_as_reference(batch, {.tile = kSmallTiles}, 5e-5);
}

TEST_P(Contrastive, KeepsItsPrecisionWhenTheLossIsTiny) {
  deck_.backbone.embedding = 128;
  const ContrastiveBatch batch = generate_pairs(deck_, {.pair_cosine = 0.98, .scale = 60, .bias = -39});
  ASSERT_LT(reference_contrastive(GetParam(), batch).loss, 1e-8);  // fp32 cannot add this to 1
  expect_as_reference(batch, {.tile = kSmallTiles}, 5e-5);
}

TEST_P(Contrastive, MatchesWithDuplicates) {
  expect_as_reference(generate_pairs(deck_, {.distinct = 9, .pair_cosine = 0.1, .scale = 100}), {.tile = kSmallTiles},
                      5e-5);
}

TEST_P(Contrastive, NormalisesZeroAndTinyEmbeddingsAsTorchDoes) {
  ContrastiveBatch batch = generate_pairs(deck_, {});
  std::fill_n(batch.pairs.begin(), kDimensions, 0.0);
  std::for_each(batch.pairs.end() - kDimensions, batch.pairs.end(), [](double& value) { value *= 0x1p-44; });
  expect_as_reference(batch);
}

TEST_P(Contrastive, MultipliesAllGradientsByTheLossScale) {
  expect_as_reference(generate_pairs(deck_, {}), {.tile = kSmallTiles, .loss_scale = 4096});
}

TEST_P(Contrastive, SixteenBitTrainingKeepsTheLogitsPrecise) {
  deck_ = contrastive_deck(GetParam(), kBatch, 128, Precision::kBFloat16);
  expect_as_reference(generate_pairs(deck_, {.pair_cosine = 0.2, .scale = 100}), {.tile = kSmallTiles},
                      device().space == Space::kHost ? 5e-5 : 3e-3);
}

TEST_P(Contrastive, AddsToTheScalarsGradients) {
  ContrastiveTrial trial = make_trial();
  trial.load(generate_pairs(deck_, {}));
  trial.step();
  const std::vector<float> once = to_vector<float>(trial.scalar_gradients());
  EXPECT_NE(once[0], 0);
  EXPECT_EQ(once[1] == 0, is_clip());
  trial.objective().score({0, kBatch});
  ranks_.synchronise();
  EXPECT_THAT(to_vector<float>(trial.scalar_gradients()),
              testing::ElementsAre(testing::FloatEq(2 * once[0]), testing::FloatEq(2 * once[1])));
}

TEST_P(Contrastive, ReportsTheScaleAndThenClampsIt) {
  deck_.contrastive.max_scale = 50;
  EXPECT_EQ(contrastive_spec(deck_)->metrics,
            is_clip() ? std::vector<std::string>{"scale"} : (std::vector<std::string>{"scale", "bias"}));
  ContrastiveTrial trial = make_trial();
  for (const auto& [scale, clamped] : {std::pair{80.0, 50.0}, {0.5, 1.0}, {20.0, 20.0}}) {
    trial.load(generate_pairs(deck_, {.scale = scale, .bias = -70}));
    const std::vector<double> report = trial.step();
    ASSERT_EQ(report.size(), is_clip() ? 2 : 3);
    EXPECT_NEAR(report[1], scale, 1e-6 * scale);
    EXPECT_TRUE(is_clip() || report[2] == -70);
    EXPECT_THAT(to_vector<float>(trial.scalars()), testing::ElementsAre(static_cast<float>(std::log(clamped)), -70));
  }
}

TEST_P(Contrastive, LeavesLockedScalarsAlone) {
  const ContrastiveBatch batch = generate_pairs(deck_, {.scale = 120});
  ContrastiveTrial trial = make_trial({.tile = kSmallTiles, .is_locked = true});
  trial.load(batch);
  trial.step();
  EXPECT_LE(trial.errors(batch).worst(), 5e-5);
  EXPECT_EQ(to_vector<float>(trial.scalars())[0], batch.log_scale);
}

TEST_P(Contrastive, ANumberThatIsNotFiniteReachesEveryRanksLossAndLeavesNoTrace) {
  const ContrastiveBatch sound = generate_pairs(deck_, {});
  std::vector<ContrastiveBatch> broken(is_clip() ? 4 : 5, sound);
  broken[0].pairs.front() = NAN;
  broken[1].pairs.back() = NAN;
  broken[2].pairs[kBatch * kDimensions] = INFINITY;
  broken[3].log_scale = NAN;
  if (!is_clip()) broken[4].bias = NAN;
  ContrastiveTrial trial = make_trial();
  for (const ContrastiveBatch& batch : broken) {
    trial.load(batch);
    EXPECT_TRUE(std::isnan(trial.step().front()));
  }
  trial.load(sound);
  trial.step();
  EXPECT_LE(trial.errors(sound).worst(), 1e-5);
}

TEST_P(Contrastive, ARepeatIsBitEqual) {
  ContrastiveTrial trial = make_trial();
  const auto results_of = [&](int64_t seed) {
    trial.load(generate_pairs(deck_, {.seed = seed}));
    const std::vector<double> report = trial.step();
    return std::tuple(report, to_vector<float>(trial.gradients()), to_vector<float>(trial.scalar_gradients()));
  };
  const auto first = results_of(1);
  EXPECT_NE(results_of(2), first);
  EXPECT_EQ(results_of(1), first);
}

TEST_P(Contrastive, ThePlanHasItsMemoryAndItsTraffic) {
  const Layout layout(deck_, std::vector<int64_t>(world().size()));
  for (const TileLimits tile : {TileLimits{}, kSmallTiles}) {
    const ObjectiveCost cost =
        contrastive_spec(deck_, tile)->cost({.deck = deck_, .space = device().space}, layout, world().rank());
    const AllocationMeter meter("the trial");
    ContrastiveTrial trial = make_trial({.tile = tile});
    if (device().space == Space::kHost) {
      const int64_t of_trainer = 2 * layout.embedding_rows(world().rank()) * 2 * kDimensions * 4;
      const int64_t small = 4 * sizeof(float) + 3 * sizeof(StepValues) + 3 * sizeof(double);  // scalars and staging
      EXPECT_EQ(meter.bytes_in_use(), cost.work_bytes + of_trainer + small);
    }
    trial.load(generate_pairs(deck_, {}));
    ranks_.sent_bytes = 0;
    trial.step();
    EXPECT_EQ(ranks_.sent_bytes, cost.sent_bytes);
  }
}

TEST_P(Contrastive, PlannedMemoryIsLinearInTheBatchAndTheProductsAreFew) {
  const auto cost_at = [](int64_t batch) {
    const Deck deck = contrastive_deck(GetParam(), batch, 512);
    return contrastive_spec(deck)->cost({.deck = deck, .space = Space::kCuda}, {deck, std::vector<int64_t>(8)}, 0);
  };
  const ObjectiveCost small = cost_at(1 << 17);
  EXPECT_LT(small.work_bytes, 400 << 20);
  EXPECT_LT(cost_at(1 << 20).work_bytes, 8 * small.work_bytes);
  const double one_product = 2.0 * (1 << 14) * (1 << 17) * 512;
  EXPECT_DOUBLE_EQ(small.scoring_flops / one_product, is_clip() ? 4 - 1.0 / 64 : 3);
}

INSTANTIATE_TEST_SUITE_P(Losses, Contrastive, testing::Values(ObjectiveKind::kClip, ObjectiveKind::kSigLip),
                         [](const auto& loss) { return loss.param == ObjectiveKind::kClip ? "Clip" : "SigLip"; });

}  // namespace
}  // namespace throng::test
