// Whole training steps on the simulated GPU, through the NCCL back end and graphs.
#include <cmath>

#include "comm/simulated/nccl.hpp"
#include "core/random.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/simulated_gpu.hpp"
#include "train/trainer.hpp"

namespace throng::test {
namespace {

using Keys = std::vector<std::string>;

constexpr int64_t kSide = 18;  // a ViT has four patches

/// Seven micro-batches, which no number of ranks from 2 to 5 shares evenly.
Deck small_deck(Keys keys) {
  const Keys network{"backbone.arch=iresnet", "backbone.widths=[4,8]", "backbone.depths=[1,1]"};
  if (keys.empty() || !keys[0].starts_with("backbone.arch")) keys.insert(keys.begin(), network.begin(), network.end());
  keys.insert(keys.begin(), {fmt::format("data.size={}", kSide), "backbone.embedding=8", "train.batch=28",
                             "train.micro_batch=4", "head.sample_rate=0.5", "head.scale=16", "optimizer.clip=0"});
  return deck_with(keys);
}

struct Course {
  int64_t steps = 3;
  int64_t classes = 50;
  int64_t lopsided_step = 0;  ///< whose labels are all different, and all the first head rank's
  NcclLaunches launches = NcclLaunches::kReturnAtOnce;
};

struct Trace {
  std::vector<double> values;  ///< the loss and the gradient's norm of each step
  std::string steps;           ///< a letter for each: replayed, plain, or in capitals if it was skipped
};

Trace train(const Deck& deck, const Communicator& ranks, const Device& on, const Course& course) {
  const Layout layout(deck, std::vector<int64_t>(ranks.size()));
  Trainer trainer(deck, model_spec(deck), layout, course.classes, ranks, on,
                  [&](const Communicator& group, const Device&) {
                    return on.space == Space::kHost ? make_collectives(group, on)
                                                    : make_simulated_collectives(group, on, course.launches);
                  });
  const Range mine = layout.has_backbone(ranks.rank()) ? layout.samples(ranks.rank()) : Range{};
  std::vector<uint8_t> pixels(deck.train.batch * kSide * kSide * 3);
  std::vector<int64_t> labels(deck.train.batch);
  Trace trace;
  for (int64_t step = 1; step <= course.steps; ++step) {
    const Random random(1, "batch", step);
    for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = random.below(i, 256);
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      labels[i] = step == course.lopsided_step ? i : random.below(-1 - i, course.classes);
    }
    const Batch whole{{{kPixels, host_buffer(pixels, kSide * kSide * 3)}, {kLabel, host_buffer(labels)}}};
    const StepStatus status = trainer.step(step, whole.slice(mine), 0.001 * step, [] { return Requests{}; });
    trace.steps += (status.skipped ? "PR" : "pr")[trainer.graphs().replays() ? 1 : 0];
    trace.values.insert(trace.values.end(), {status.loss, status.skipped ? 0 : status.gradient_norm});
  }
  trainer.synchronise();
  return trace;
}

void expect_as_on_one_rank(const Keys& keys, double tolerance = 1e-4) {
  SCOPED_TRACE(testing::PrintToString(keys));
  static const std::vector<double> wanted = train(small_deck({}), Communicator::self(), device(), {}).values;
  const SimulatedGpu gpu;
  for (const NcclLaunches launches : {NcclLaunches::kReturnAtOnce, NcclLaunches::kBlockUntilDone}) {
    const Trace got = train(small_deck(keys), world(), gpu.device, {.launches = launches});
    EXPECT_EQ(got.steps, "prr");
    for (size_t i = 0; i < wanted.size(); ++i) EXPECT_NEAR(got.values[i], wanted[i], tolerance * wanted[i]) << i;
  }
}

TEST(SimulatedTraining, SharedLayoutMatchesOneRank) {
  expect_as_on_one_rank({"layout.wave=1"});
  expect_as_on_one_rank({"layout.wave=2", "train.bf16_gradients=true"}, 2e-2);
}

TEST(SimulatedTraining, EverySplitLayoutMatchesOneRank) {
  if (world().size() == 1) GTEST_SKIP();
  for (int head_ranks = 1; head_ranks < world().size(); ++head_ranks) {
    for (const char* wave : {"layout.wave=1", "layout.wave=2", "layout.wave=3"}) {
      expect_as_on_one_rank({fmt::format("layout.head_ranks={}", head_ranks), wave});
    }
  }
}

/// Anything of a step that a graph had baked in would make a later step differ. Returns the steps' letters.
std::string expect_replays_equal_plain_steps(Keys keys, const Course& course = {.steps = 5}) {
  SCOPED_TRACE(testing::PrintToString(keys));
  const SimulatedGpu gpu;
  const Trace replayed = train(small_deck(keys), world(), gpu.device, course);
  keys.emplace_back("train.graphs=false");
  const Trace plain = train(small_deck(keys), world(), gpu.device, course);
  EXPECT_EQ(replayed.values, plain.values);
  EXPECT_THAT(plain.steps, testing::MatchesRegex("[pP]*"));
  return replayed.steps;
}

TEST(Graphs, ReplayedStepsEqualPlainOnes) {
  if (world().size() > 2) GTEST_SKIP();
  const std::string layout = fmt::format("layout.head_ranks={}", world().size() - 1);
  for (const Keys& keys : std::vector<Keys>{
           {"head.margin=adaface", "head.alpha=0.5", "head.smoothing=0.1", "backbone.dropout=0.3", "optimizer.clip=1"},
           {"optimizer.kind=adamw", "head.state=bf16", "train.precision=bf16", layout},
           {"optimizer.kind=lamb", "head.tile=32", "backbone.recompute=true"},
           {"head.sub_centres=3", "head.smoothing=0.1", "train.precision=bf16", layout},
           {"optimizer.kind=lars", "optimizer.weight_decay=0.5", "backbone.operators=stock"},
           {"backbone.arch=vit", "backbone.widths=[16]", "backbone.depths=[2]", "backbone.mask_ratio=0.25",
            "backbone.drop_path=0.3"}}) {
    EXPECT_EQ(expect_replays_equal_plain_steps(keys), "prrrr");
  }
}

TEST(Graphs, AFrozenBackbonesStepsRunPlainly) {
  if (world().size() > 2) GTEST_SKIP();
  EXPECT_EQ(expect_replays_equal_plain_steps({"backbone.init=never-read.pt", "backbone.freeze_steps=2"}), "ppprr");
}

TEST(Graphs, SkippedStepsReplayToo) {
  if (world().size() > 1) GTEST_SKIP();
  EXPECT_THAT(expect_replays_equal_plain_steps({"train.precision=fp16", "train.loss_scale=262144"}, {.steps = 12}),
              testing::MatchesRegex("PR+r[rR]*r[rR]*r[rR]*"));
}

TEST(Graphs, OnlyTheRankWithALopsidedBatchRunsItPlainly) {
  if (world().size() != 4) GTEST_SKIP();
  const Keys keys{"train.batch=96", "train.micro_batch=24", "head.sample_rate=0.02"};
  const std::string steps = expect_replays_equal_plain_steps(keys, {.steps = 6, .classes = 2000, .lopsided_step = 3});
  EXPECT_EQ(steps, world().is_root() ? "prpprr" : "prrrrr");
}

}  // namespace
}  // namespace throng::test
