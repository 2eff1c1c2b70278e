#include <rapidcheck/gtest.h>

#include "core/units.hpp"
#include "device/cpu/int16_product.hpp"
#include "formats/tensors/npy.hpp"
#include "search/retrieval.hpp"
#include "support/fixture.hpp"
#include "support/plain_retrieval.hpp"

namespace throng {
namespace {

RC_GTEST_PROP(Retrieval, ListsAreThoseOfASortOfAllScores, ()) {
  const int64_t dimensions = *rc::gen::inRange<int64_t>(1, 20);
  const int64_t rows = *rc::gen::inRange<int64_t>(2, 40);
  const int64_t k = *rc::gen::inRange<int64_t>(1, 50);
  const auto value = rc::gen::oneOf(rc::gen::arbitrary<float>(), rc::gen::element(0.0F, 1.0F, -1.0F, 1e-40F, 3e38F));
  const test::PlainSet set{dimensions, *rc::gen::container<std::vector<float>>(rows * dimensions, value),
                           std::vector<int64_t>(rows)};
  const HostEmbeddings embeddings("set", set.values, dimensions);
  NeighbourLists got;
  std::vector<ScreenKind> screens{ScreenKind::kBFloat16, ScreenKind::kFloat32};
  if (test::device().space == Space::kHost) screens.insert(screens.end(), {ScreenKind::kInt8, ScreenKind::kPrepared});
  const SweepOptions sweep{.cosine = false, .screen = *rc::gen::elementOf(screens)};
  retrieve({embeddings, embeddings, test::world(), test::device(), *make_collectives(test::world(), test::device())},
           {.sweep = sweep, .k = k, .take = [&](const NeighbourLists& lists) { got = lists; }});
  std::vector<int64_t> expected;
  for (int64_t query = 0; query < rows; ++query) {
    const std::vector<int64_t> order = test::plain_order(test::plain_scores(set, query, set, false), query);
    expected.insert(expected.end(), order.begin(), order.begin() + std::min(k, rows - 1));
  }
  RC_ASSERT(got.ids == expected);
}

TEST(Screen, TheBf16BoundHoldsAndIsNearlyReached) {
  constexpr int64_t kDimensions = 256;
  const std::vector<float> row(kDimensions, (1 + 0x1.fcp-9F) / 16);  // each value rounds down by nearly half a step
  const Array rounded(test::device(), DType::kBFloat16, 1, kDimensions);
  const Array product(test::device(), product_type(rounded.space, rounded.type), 1, 1);
  copy(host_buffer(row), rounded);
  multiply(rounded, transposed(rounded), product);
  const double score = test::plain_dot(row.data(), row.data(), kDimensions);
  const double share =
      (score - to_vector<double>(product)[0]) / score / screen_error(ScreenKind::kBFloat16, kDimensions);
  EXPECT_THAT(share, testing::AllOf(testing::Gt(0.95), testing::Lt(1)));
}

TEST(Screen, TheInt16BoundHoldsAndIsNearlyReached) {
  for (const int64_t dimensions : {256, 512, 1536}) {
    // Just long enough for the coarser of two scales, and each value rounds down by nearly half a step.
    const auto run = static_cast<double>(std::min<int64_t>(dimensions, 512));
    const std::vector<float> row(dimensions, static_cast<float>((std::ceil(16000 / std::sqrt(run)) + 0.499) / 16384));
    const std::vector<float> product(1);
    multiply_in_int16(host_buffer(row, dimensions), host_buffer(row), host_buffer(product));
    const double score = test::plain_dot(row.data(), row.data(), dimensions);
    const double share = (score - product[0]) / score / screen_error(ScreenKind::kPrepared, dimensions);
    EXPECT_THAT(share, testing::AllOf(testing::Gt(0.85), testing::Lt(1))) << dimensions;
  }
}

TEST(Screen, TheInt8BoundHoldsAndIsNearlyReached) {
  SKIP_UNLESS_ON_CPU("only a CPU has the int8 screen");
  constexpr int64_t kDimensions = 4096;
  // All values but the largest round down by nearly half a step, so a row moves almost along itself.
  std::vector<float> values(2 * kDimensions, 20.49F);
  std::fill_n(values.begin() + kDimensions, kDimensions, 10.49F);
  values[0] = values[kDimensions] = 127;
  const HostEmbeddings queries("queries", {values.begin(), values.begin() + kDimensions}, kDimensions);
  const HostEmbeddings gallery("gallery", {values.begin() + kDimensions, values.end()}, kDimensions);
  const auto collectives = make_collectives(test::world(), test::device());
  Sweep sweep({queries, gallery, test::world(), test::device(), *collectives},
              {.cosine = false, .screen = ScreenKind::kInt8}, 0, 0);
  const double score = test::plain_dot(values.data(), &values[kDimensions], kDimensions) * sweep.unit();
  double share = 0;
  sweep.load_block({0, 1});
  sweep.for_each_tile(
      [&](const kernels::Tile& tile, Range /*rows*/) { share = (score - *tile.screened.as<float>()) / tile.error; });
  EXPECT_THAT(share, testing::AllOf(testing::Gt(0.9), testing::Lt(1)));
}

TEST(Screen, Int8GivesWayOnlyWhereALargeValueMakesRowsCoarse) {
  SKIP_UNLESS_ON_CPU("only a CPU has the int8 screen");
  constexpr int64_t kRows = 700;
  constexpr int64_t kDimensions = 131;
  const auto search = [](float first_value, ScreenKind screen) {
    const auto side = [&](const char* name) {
      const Random common(1, "common");
      const Random own(1, name);
      std::vector<float> values(kRows * kDimensions);
      for (int64_t at = 0; at < std::ssize(values); ++at) {
        values[at] = at % kDimensions == 0 ? first_value : common.normal(at) + 1.5F * own.normal(at);
      }
      return HostEmbeddings(name, values, kDimensions);
    };
    return retrieve(
        {side("queries"), side("gallery"), test::world(), test::device(),
         *make_collectives(test::world(), test::device())},
        {.sweep = {.screen = screen, .plan = SweepPlan{kRows, kRows, 300, 150}}, .matching = Matching::kPaired});
  };
  for (const float first_value : {1.0F, 40.0F}) {
    const Retrieval got = search(first_value, ScreenKind::kInt8);
    const Retrieval wanted = search(first_value, ScreenKind::kExact);
    EXPECT_EQ(got.ranks, wanted.ranks);
    EXPECT_EQ(got.gallery_ranks, wanted.gallery_ranks);
    const auto [int8, bf16, int16, fp32, exact] = got.tiles;
    EXPECT_EQ(int8 > bf16 + int16 + fp32 + exact, first_value == 1) << testing::PrintToString(got.tiles);
  }
}

TEST(Screen, Int8RefusesRowsThatAreTooLong) {
  SKIP_UNLESS_ON_CPU("only a CPU has the int8 screen");
  constexpr int64_t kDimensions = Int8Rows::kLongestRow + 1;
  const HostEmbeddings set("set", std::vector<float>(2 * kDimensions, 1), kDimensions);
  const auto search = [&](std::optional<ScreenKind> screen) {
    retrieve({set, set, test::world(), test::device(), *make_collectives(test::world(), test::device())},
             {.sweep = {.screen = screen}, .k = 1});
  };
  EXPECT_THAT([&] { search(ScreenKind::kInt8); }, test::fails_with("at most 16384 dimensions", "Leave it out"));
  EXPECT_NO_THROW(search(std::nullopt));
}

TEST(SweepPlan, KeepsToItsBudgetHoweverLargeTheGallery) {
  for (const Space space : {Space::kHost, Space::kCuda}) {
    for (const int64_t budget : {16 * kMiB, 100 * kMiB, 4 * kGiB}) {
      SweepShape shape{95'702, 10'000'000, 512, DType::kFloat32, 3, 11 * 64};
      const SweepPlan plan = plan_sweep(shape, space, budget);
      const int64_t bytes = sweep_bytes(shape, plan, space);
      EXPECT_LE(bytes, budget);
      EXPECT_EQ(plan.block_rows % shape.ranks, 0);
      shape.gallery *= 10;
      EXPECT_EQ(sweep_bytes(shape, plan_sweep(shape, space, budget), space), bytes);
    }
  }
  EXPECT_EQ(plan_sweep({95'702, 95'702, 512, DType::kFloat32, 2, 64}, Space::kHost, kGiB).segment_rows, 47'851);
}

TEST(SweepPlan, ASearchInTrainingKeepsToItsRoomOnAGpu) {
  constexpr int64_t kRoom = 512 * kMiB;
  for (const int64_t rows : {20'000, 200'000, 20'000'000}) {
    for (const int64_t most_matches : {5, 5'000}) {
      EXPECT_THAT(search_memory(rows, rows, 512, most_matches, 8, Space::kCuda, kRoom).gpu_bytes,
                  testing::AllOf(testing::Gt(kRoom / 4), testing::Le(kRoom)))
          << rows << " rows, " << most_matches << " matches";
    }
  }
}

TEST(SweepPlan, APlainSearchTakesNoMemoryForEachQuery) {
  const auto bytes = [](int64_t queries) {
    return top_k_search_memory(queries, 2500, 4, 3, 1, Space::kHost, kGiB).host_bytes;
  };
  EXPECT_EQ(bytes(42'000'000), bytes(10'000));
  if (test::device().space != Space::kHost) return;

  // That figure is just what keeps the gallery from streaming.
  const Random random(1, "rows");
  std::vector<float> values(2500 * 4);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = random.normal(i);
  const HostEmbeddings rows("rows", values, 4);
  const auto streams_in = [&](int64_t room_bytes) {
    return retrieve({rows, rows, test::world(), test::device(), *make_collectives(test::world(), test::device())},
                    {.sweep = {.room_bytes = room_bytes}, .k = 3})
        .streamed;
  };
  EXPECT_FALSE(streams_in(bytes(2500)));
  EXPECT_TRUE(streams_in(bytes(2500) - 1));
}

TEST(Npy, RefusesEveryTruncationOfItsOwnFile) {
  const Path path = test::scratch_folder() / "a.npy";
  const std::string whole = npy_header(3, 2) + std::string(24, '\0');
  write_file(path, whole);
  EXPECT_THAT(read_npy(MappedFile(path, "it")).tensors[0].shape, testing::ElementsAre(3, 2));
  for (size_t size = whole.size() - 1; size > 0; --size) {
    std::filesystem::resize_file(path, size);
    EXPECT_THAT([&] { read_npy(MappedFile(path, "it")); }, test::fails_with("a.npy", "again")) << size;
  }
}

}  // namespace
}  // namespace throng
