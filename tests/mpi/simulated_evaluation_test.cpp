// What evaluation costs a GPU in waits, screens and TF32, which only the simulated one can count.
#include "device/tf32.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/pairs/all_pairs.hpp"
#include "search/retrieval.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/plain_retrieval.hpp"
#include "support/simulated_gpu.hpp"
#include "train/trainer.hpp"

namespace throng::test {
namespace {

HostEmbeddings drawn_set(Hardness hardness, int64_t rows, int64_t dimensions, const char* purpose = "set") {
  const PlainSet set = hard_set(hardness, rows, dimensions, rows / 4, Random(1, purpose));
  return {purpose, set.values, dimensions, set.labels};
}

template <class Work>
int64_t waits_in(const Work& work) {
  const int64_t before = simulator::host_waits();
  work();
  return simulator::host_waits() - before;
}

/// Five blocks of 60 queries on any number of ranks, each of nine tiles or more.
constexpr int64_t kRows = 300;
constexpr int64_t kBlocks = 5;
constexpr SweepPlan kPlan{.block_rows = 60, .segment_rows = kRows, .tile_rows = 20, .tile_columns = 20};

struct Found {
  Retrieval retrieval;
  std::vector<int64_t> ids;
  std::vector<double> scores;
  std::vector<int64_t> waits;  ///< the host's, in each block

  bool has_results_of(const Found& other) const {
    return ids == other.ids && scores == other.scores && retrieval.ranks == other.retrieval.ranks &&
           retrieval.gallery_ranks == other.retrieval.gallery_ranks &&
           retrieval.average_precision == other.retrieval.average_precision;
  }
};

Found search_on(const Device& on, const Embeddings& queries, const Embeddings& gallery, Matching matching,
                const SweepOptions& sweep) {
  Found found;
  int64_t waits_before = 0;
  const auto take = [&](const NeighbourLists& lists) {
    found.ids.insert(found.ids.end(), lists.ids.begin(), lists.ids.end());
    found.scores.insert(found.scores.end(), lists.scores.begin(), lists.scores.end());
    found.waits.push_back(simulator::host_waits() - waits_before);
  };
  const auto begin_block = [&] { waits_before = simulator::host_waits(); };
  found.retrieval = retrieve({queries, gallery, world(), on, *make_collectives(world(), on)},
                             {.sweep = sweep, .matching = matching, .k = 3, .take = take, .may_break = begin_block});
  return found;
}

Found search_on_gpu(const Embeddings& queries, const Embeddings& gallery, Matching matching,
                    const SweepOptions& sweep) {
  const Found wanted = search_on(device(), queries, gallery, matching, sweep);
  const SimulatedGpu gpu;
  const Tf32Scope callers_choice(/*allowed=*/true);  // which must not reach the screen
  Found found = search_on(gpu.device, queries, gallery, matching, sweep);
  EXPECT_TRUE(found.has_results_of(wanted));
  return found;
}

TEST(SimulatedSearch, TheHostWaitsOnceABlock) {
  const HostEmbeddings queries = drawn_set(Hardness::kRandom, kRows, 20);
  const HostEmbeddings gallery = drawn_set(Hardness::kRandom, kRows, 20, "gallery");
  for (const Matching matching : {Matching::kNone, Matching::kLabels, Matching::kPaired}) {
    const Found found = search_on_gpu(queries, gallery, matching, {.screen = ScreenKind::kFloat32, .plan = kPlan});
    EXPECT_THAT(found.waits, testing::ElementsAre(2, 1, 1, 1, 1));  // the very first tile tries the screen
  }
}

TEST(SimulatedSearch, ACollapsedModelGetsTheExactScreenForAFewMoreWaits) {
  const HostEmbeddings set = drawn_set(Hardness::kCollapsed, kRows, 20);
  const Found found = search_on_gpu(set, set, Matching::kLabels, {.plan = kPlan});
  const auto [int8, bf16, int16, fp32, exact] = found.retrieval.tiles;
  EXPECT_GT(exact, 5 * (int8 + bf16 + int16 + fp32));
  EXPECT_THAT(found.waits, testing::Each(testing::Le(3)));
}

TEST(SimulatedSearch, AStreamedShardWithNearTiesGivesTheCpusResults) {
  for (const Hardness hardness : {Hardness::kNearTies, Hardness::kWorstRounding}) {
    const HostEmbeddings queries = drawn_set(hardness, 120, 20);
    const HostEmbeddings gallery = drawn_set(hardness, 120, 20, "gallery");
    const SweepOptions sweep{.screen = ScreenKind::kFloat32, .plan = SweepPlan{60, 17, 60, 17}};
    EXPECT_TRUE(search_on_gpu(queries, gallery, Matching::kPaired, sweep).retrieval.streamed);
    EXPECT_TRUE(search_on_gpu(queries, queries, Matching::kLabels, sweep).retrieval.streamed);
  }
}

// With 512 dimensions, 1.6% of unrelated pairs lie within the fp32 product's error of the first histogram's bin edges,
// and about 3% in the bins that the second pass splits.
TEST(SimulatedSearch, AllPairsStaysOnTheProductAndWaitsOnceABlock) {
  if (world().size() > 2) GTEST_SKIP();
  const HostEmbeddings set = drawn_set(Hardness::kRandom, kRows, 512);
  const auto score_on = [&](const Device& on, int64_t block_rows) {
    const SweepPlan plan{block_rows, kRows, 60, 150};
    return score_all_pairs({set, set, world(), on, *make_collectives(world(), on)}, {.plan = plan});
  };
  const AllPairs wanted = score_on(device(), kRows);
  const SimulatedGpu gpu;
  AllPairs got;
  const int64_t in_blocks = waits_in([&] { got = score_on(gpu.device, kRows / kBlocks); });
  EXPECT_THAT(got.tiles, testing::ElementsAre(0, 0, 0, testing::Gt(0), 0));
  ASSERT_EQ(got.points.size(), wanted.points.size());
  for (size_t i = 0; i < wanted.points.size(); ++i) {
    EXPECT_EQ(got.points[i].tar, wanted.points[i].tar);
    EXPECT_EQ(got.points[i].threshold, wanted.points[i].threshold);
  }
  constexpr int64_t kPasses = 2;
  EXPECT_EQ(in_blocks - waits_in([&] { score_on(gpu.device, kRows); }), kPasses * (kBlocks - 1));
}

TEST(SimulatedEmbedding, TheGpuIsABatchAheadOfTheHostWhichWaitsOnceForEach) {
  if (world().size() > 1) GTEST_SKIP();
  constexpr int64_t kBatch = 4;
  const Deck deck =
      deck_with({"data.size=16", "backbone.arch=iresnet", "backbone.widths=[4,8]", "backbone.depths=[1,1]",
                 "backbone.embedding=8", "train.batch=4", "train.micro_batch=4"});
  const SimulatedGpu gpu;
  Trainer trainer(deck, model_spec(deck), Layout(deck, std::vector<int64_t>(1)), 10, world(), gpu.device);
  ImageEmbedder embedder(*trainer.tower(), {.batch = kBatch, .flip = true}, gpu.device);
  const std::vector<uint8_t> pixels(kBatch * embedder.image_bytes());
  int taken = 0;
  const auto submit = [&] {
    embedder.submit(host_buffer(pixels, embedder.image_bytes()), [&](std::span<float> /*embeddings*/) { ++taken; });
  };
  EXPECT_EQ(waits_in(submit), 0);
  for (int batch = 1; batch <= 3; ++batch) {
    EXPECT_EQ(waits_in(submit), 1);
    EXPECT_EQ(taken, batch);
  }
  EXPECT_EQ(waits_in([&] { embedder.finish(); }), 1) << "the last batch must still have been under way";
  EXPECT_EQ(taken, 4);
}

}  // namespace
}  // namespace throng::test
