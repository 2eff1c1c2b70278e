#include <rapidcheck/gtest.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "objective/classes/hand_over.hpp"
#include "objective/classes/head_shape.hpp"
#include "objective/objective.hpp"
#include "plan/advice.hpp"
#include "plan/learning_rate.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using test::deck_with;
using test::fails_with;

Layout layout_of(const std::vector<std::string>& keys, int ranks, int per_node = 4) {
  return {deck_with(keys), nodes_of_ranks(ranks, per_node)};
}

TEST(Layout, GivesTheHeadTheLastNodes) {
  const Layout layout = layout_of({"layout.head_nodes=1", "train.micro_batch=32"}, 11);
  EXPECT_EQ(layout.backbone_ranks(), 8);
  EXPECT_EQ(layout.head_ranks(), 3);
  EXPECT_EQ(layout.wave(), 2);
}

TEST(Layout, RefusesWhatCannotRunAndSaysWhatWould) {
  EXPECT_THAT([] { layout_of({"train.batch=128", "train.micro_batch=64"}, 3); },
              fails_with("train.micro_batch = 32 would serve"));
  EXPECT_THAT([] { layout_of({"train.batch=2"}, 2); }, fails_with("Raise train.batch"));
  EXPECT_THAT([] { layout_of({"layout.head_ranks=2"}, 2); }, fails_with("no rank for the backbone"));
  EXPECT_THAT([] { layout_of({"layout.head_nodes=1"}, 4); }, fails_with("no node for the backbone"));
  EXPECT_THAT([] { layout_of({"backbone.sync_batch_norm=true"}, 3); }, fails_with("one even wave"));
  EXPECT_THAT([] { Layout(deck_with({"layout.head_nodes=1"}), std::vector<int64_t>{0, 1, 0, 1}); },
              fails_with("node by node"));
}

TEST(Layout, ARankThatRunsOutHoldsItsGradientsBackWhileTheHeadCommunicates) {
  const Layout layout = layout_of({"train.batch=6", "train.micro_batch=2"}, 2);
  EXPECT_THAT(layout.waves(), testing::ElementsAre(Range{0, 1}, Range{1, 2}));
  EXPECT_FALSE(layout.may_reduce_during(0, 0));
  EXPECT_FALSE(layout.may_reduce_during(1, 0));
  EXPECT_TRUE(layout.may_reduce_during(1, 1));
  EXPECT_TRUE(layout_of({"train.batch=6", "train.micro_batch=2", "layout.head_ranks=1", "layout.wave=1"}, 3)
                  .may_reduce_during(0, 0));
}

// All ranks start their hand-overs in one order. So if both ends of every message have it in the same hand-over, the
// earliest one that is unfinished can always finish, even if no send is buffered.
RC_GTEST_PROP(HandOver, BothEndsHaveEachMessageInTheSameOneAndEveryRowTravelsOnce, ()) {
  const int backbones = *rc::gen::inRange(1, 6);
  const int heads = *rc::gen::inRange(1, 5);
  const int micro_batches = backbones + *rc::gen::inRange(0, 20);
  const Layout layout =
      layout_of({fmt::format("layout.head_ranks={}", heads), fmt::format("layout.wave={}", *rc::gen::inRange(0, 5)),
                 fmt::format("train.batch={}", 2 * micro_batches), "train.micro_batch=2"},
                backbones + heads);
  std::set<std::tuple<int64_t, int>> embeddings;  // the micro-batch, and the rank that got it
  std::set<int64_t> gradients;
  for (const Range wave : layout.waves()) {
    for (int64_t round = wave.begin; round <= wave.end; ++round) {
      for (int rank = 0; rank < layout.ranks(); ++rank) {
        for (const Message& message : hand_over(layout, rank, wave, round)) {
          const int peer = message.from == rank ? message.to : message.from;
          RC_ASSERT(std::ranges::count(hand_over(layout, peer, wave, round), message) == 1);
          if (message.to != rank) continue;
          const Range own = layout.micro_batches(std::min(rank, peer));
          const int64_t micro = own.begin + message.round;
          RC_ASSERT(own.contains(micro));
          if (message.content == Message::Content::kEmbeddings) {
            RC_ASSERT(message.round == round && embeddings.emplace(micro, rank).second);
          } else {
            RC_ASSERT(message.round < round && embeddings.contains({micro, peer}) && gradients.insert(micro).second);
          }
        }
      }
    }
  }
  RC_ASSERT(std::ssize(embeddings) == micro_batches * heads);
  RC_ASSERT(std::ssize(gradients) == micro_batches);
}

TEST(LearningRate, WarmsUpAndDecays) {
  const auto rate = [](const char* schedule, int64_t step) {
    return learning_rate(deck_with({schedule, "optimizer.lr=0.4", "train.epochs=5", "optimizer.warmup_epochs=1",
                                    "optimizer.milestones=[2, 4]"}),
                         10, step);
  };
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=poly", 1), 0.04);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=poly", 11), 0.4);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=poly", 31), 0.1);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=cosine", 31), 0.2);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=step", 20), 0.4);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=step", 21), 0.04);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=step", 41), 0.004);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=constant", 50), 0.4);
}

Job job_of(const std::vector<std::string>& keys, int64_t classes, int ranks) {
  return {deck_with(keys),
          classes,
          nodes_of_ranks(ranks, 8),
          Space::kCuda,
          [](const Deck& deck, const Layout& layout) {
            return BackboneCosts{.activation_bytes = layout.micro_batch() * (deck.backbone.recompute ? 8 : 32) * kMiB,
                                 .flops_per_image = 7e10};
          },
          std::bind_front(&ObjectiveSpec::cost, objective_spec(deck_with(keys)))};
}

TEST(Advice, NamesTheSmallestChangeThatFits) {
  EXPECT_THAT(how_to_fit(job_of({}, 1000, 1), {4 * kGiB}),
              testing::StartsWith("It fits with backbone.recompute=true."));
  EXPECT_EQ(how_to_fit(job_of({"head.sample_rate=0.1"}, 12'000'000, 1), {40 * kGiB}),
            "It fits with head.state=bf16, or as it is with 2 ranks.");
  EXPECT_THAT(how_to_fit(job_of({}, 1000, 1), {kGiB}), testing::StartsWith("Neither"));
}

TEST(Advice, CombinesRanksAndSettingsWhereNeitherIsEnough) {
  const std::vector<std::string> keys{"head.sample_rate=0.1"};
  const MemoryLimits limits{4 * kGiB};
  const std::string advice = how_to_fit(job_of(keys, 4'000'000, 1), limits);
  EXPECT_THAT(advice, testing::StartsWith("It fits with 4 ranks, together with "));
  std::vector<std::string> advised = keys;
  std::istringstream words(advice.substr(0, advice.size() - 1));
  for (std::string word; words >> word;) {
    if (word.find('=') != std::string::npos) advised.push_back(word);
  }
  EXPECT_TRUE(MemoryPlan(job_of(advised, 4'000'000, 4)).fits(limits));
  EXPECT_GE(deck_with(advised).train.micro_batch, 16);
}

TEST(Advice, SaysWhatASmallMicroBatchDoesToBatchNorm) {
  const int64_t at_eight =
      MemoryPlan(job_of({"train.micro_batch=8", "backbone.recompute=true"}, 1000, 1)).largest_rank_bytes();
  EXPECT_THAT(how_to_fit(job_of({}, 1000, 1), {at_eight}),
              testing::AllOf(testing::HasSubstr("train.micro_batch=8"), testing::HasSubstr("BatchNorm")));
  const int64_t at_sixteen =
      MemoryPlan(job_of({"train.micro_batch=16", "backbone.recompute=true"}, 1000, 1)).largest_rank_bytes();
  EXPECT_EQ(how_to_fit(job_of({}, 1000, 1), {at_sixteen}),
            "It fits with backbone.recompute=true train.micro_batch=16.");
  EXPECT_THAT([] { layout_of({"train.batch=4096"}, 1024); },
              fails_with("Raise train.batch to 131072", "train.micro_batch = 4 would serve. BatchNorm"));
  EXPECT_THAT([] { deck_with({"train.batch=2018", "train.micro_batch=128"}); }, fails_with("2 does. BatchNorm"));
}

TEST(HeadShape, SamplingStillSavesOnAThousandRanks) {
  const auto slots = [](const char* rate) {
    const Deck deck = deck_with({"train.batch=32768", "train.micro_batch=32", rate});
    return head_shape(deck, Layout(deck, nodes_of_ranks(1024, 4)), 2'059'906, 0, Space::kCuda).slots();
  };
  EXPECT_EQ(slots("head.sample_rate=1"), 2016);
  EXPECT_EQ(slots("head.sample_rate=0.2"), 512);  // 404 picks, and room for 80 labels where 32 are expected
}

TEST(HeadShape, OnlyACpuTakesMoreTilesForLessPadding) {
  const Deck deck = deck_with({"train.batch=1024", "head.sample_rate=0.2", "head.tile=2048"});
  const auto tiles_and_tile = [&](Space space) {  // for 52,523 slots
    const HeadShape shape = head_shape(deck, Layout(deck, nodes_of_ranks(1, 1)), 257'488, 0, space);
    return std::vector{shape.tiles, shape.tile};
  };
  EXPECT_EQ(tiles_and_tile(Space::kCuda), (std::vector<int64_t>{26, 2048}));
  EXPECT_EQ(tiles_and_tile(Space::kHost), (std::vector<int64_t>{27, 1952}));
}

TEST(Advice, TheClassLimitIsTheLastThatFits) {
  const int64_t limit = class_limit(job_of({}, 1, 4), {32 * kGiB});
  EXPECT_TRUE(MemoryPlan(job_of({}, limit, 4)).fits({32 * kGiB}));
  EXPECT_FALSE(MemoryPlan(job_of({}, limit + 4, 4)).fits({32 * kGiB}));
}

TEST(HeadShape, SubCentresMultiplyTheStateAndTheProducts) {
  const ObjectiveCost one = MemoryPlan(job_of({}, 1'000'000, 1)).ranks[0].objective;
  const ObjectiveCost three = MemoryPlan(job_of({"head.sub_centres=3"}, 1'000'000, 1)).ranks[0].objective;
  EXPECT_EQ(three.state_bytes, 3 * one.state_bytes);
  EXPECT_NEAR(three.scoring_flops / one.scoring_flops, 3, 0.02);
  EXPECT_NEAR(three.update_flops / one.update_flops, 3, 0.02);
  EXPECT_THAT([] { return MemoryPlan(job_of({"head.sub_centres=3"}, 800'000'000, 1)); }, fails_with("Use more ranks"));
}

TEST(Advice, AHeavierHeadGetsMoreRanks) {
  const std::vector<std::string> keys{"train.batch=4096", "train.micro_batch=32", "head.sample_rate=0.2",
                                      "train.precision=bf16"};
  EXPECT_EQ(recommend_split(job_of(keys, 100'000, 17), {})->head_ranks, 1);
  EXPECT_GT(recommend_split(job_of(keys, 60'000'000, 17), {})->head_ranks, 4);
}

}  // namespace
}  // namespace throng
