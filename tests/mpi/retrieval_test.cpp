#include "search/retrieval.hpp"

#include <nlohmann/json.hpp>

#include "comm/gather.hpp"
#include "eval/pairs/all_pairs.hpp"
#include "eval/pairs/roc.hpp"
#include "eval/retrieval/retrieval_metrics.hpp"
#include "support/fixture.hpp"
#include "support/plain_retrieval.hpp"

namespace throng {
namespace {

using test::Hardness;
using test::PlainSet;
using test::world;

HostEmbeddings embeddings_of(const PlainSet& set) {
  return {"set", set.values, set.dimensions, set.labels, set.cameras};
}

/// Gives the rows two cameras or none, and makes a quarter of them junk.
void add_cameras_and_junk(PlainSet& set, const Random& random) {
  for (int64_t i = 0; i < set.rows(); ++i) {
    set.cameras.push_back(random.below(2 * i, 3) - 1);
    if (random.below(2 * i + 1, 4) == 0) set.labels[i] = kernels::kJunkLabel;
  }
}

/// `screen`, unless it is one that only a CPU has and the device is a GPU.
ScreenKind usable(ScreenKind screen) {
  const bool in_integers = screen == ScreenKind::kInt8 || screen == ScreenKind::kPrepared;
  return in_integers && test::device().space != Space::kHost ? ScreenKind::kBFloat16 : screen;
}

/// A search whose every choice is drawn from its seed, the same on all ranks.
struct Case {
  Random random;
  Hardness hardness;
  Matching matching;
  bool same_set;
  Depth depth;
  PlainSet queries;
  PlainSet other;
  SweepOptions sweep;

  explicit Case(int64_t seed)
      : random(seed, "case"),
        hardness(static_cast<Hardness>(seed % test::kHardnesses)),
        matching(seed / test::kHardnesses % 3 == 0 ? Matching::kPaired : Matching::kLabels),
        same_set(seed / test::kHardnesses % 3 == 1),
        depth(static_cast<Depth>(std::min<int64_t>(random.below(14, 4), 2))) {
    const int64_t most = random.below(0, 4) == 0 ? 4 : 90;
    const int64_t rows = 1 + random.below(1, most);
    const int64_t dimensions = 1 + random.below(2, 50);
    const int64_t classes = 1 + random.below(3, 12);
    queries = test::hard_set(hardness, rows, dimensions, classes, random.fork(4));
    other = test::hard_set(hardness, matching == Matching::kPaired ? rows : 1 + random.below(5, 2 * most), dimensions,
                           classes, random.fork(6));
    if (matching == Matching::kLabels && random.below(15, 2) == 0) {
      add_cameras_and_junk(queries, random.fork(16));
      add_cameras_and_junk(other, random.fork(17));
    }
    sweep = {.cosine = random.below(7, 2) == 0, .screen = usable(static_cast<ScreenKind>(random.below(8, 5)))};
    if (random.below(9, 4) == 0) return;
    sweep.plan = {.block_rows = world().size() * (5 + random.below(10, 20)),
                  .segment_rows = 7 + random.below(11, 80),
                  .tile_rows = 4 + random.below(12, 30),
                  .tile_columns = 5 + random.below(13, 80)};
  }

  const PlainSet& gallery() const { return same_set ? queries : other; }
  bool matches(int64_t i, int64_t j) const {
    return matching == Matching::kPaired ? i == j : queries.labels[i] >= 0 && queries.labels[i] == gallery().labels[j];
  }
  bool is_left_out(int64_t i, int64_t j) const {
    if (queries.cameras.empty()) return false;
    return queries.labels[i] == kernels::kJunkLabel || gallery().labels[j] == kernels::kJunkLabel ||
           (matches(i, j) && queries.cameras[i] != kNoCamera && queries.cameras[i] == gallery().cameras[j]);
  }
};

void check_query(const Case& drawn, int64_t query, const Retrieval& got, std::span<const int64_t> ids,
                 std::span<const double> scores) {
  const std::vector<double> plain = test::plain_scores(drawn.queries, query, drawn.gallery(), drawn.sweep.cosine);
  std::vector<int64_t> order = test::plain_order(plain, drawn.same_set ? query : -1);
  std::erase_if(order, [&](int64_t row) { return drawn.is_left_out(query, row); });
  for (size_t place = 0; place < ids.size(); ++place) {
    ASSERT_EQ(ids[place], place < order.size() ? order[place] : -1);
    ASSERT_EQ(scores[place], place < order.size() ? plain[order[place]] : -HUGE_VAL);
  }
  const auto is_match = [&](int64_t row) { return drawn.matches(query, row); };
  const int64_t matches = std::ranges::count_if(order, is_match);
  ASSERT_EQ(got.ranks[query], matches == 0 ? -1 : std::ranges::find_if(order, is_match) - order.begin());
  if (drawn.matching == Matching::kPaired) {
    const auto back = test::plain_order(test::plain_scores(drawn.other, query, drawn.queries, drawn.sweep.cosine));
    ASSERT_EQ(got.gallery_ranks[query], std::ranges::find(back, query) - back.begin());
  } else if (matches > 0 && drawn.depth != Depth::kFirstMatch) {
    const auto average_precision = [&](int64_t places) {
      double precisions = 0;
      for (int64_t place = 1; place <= places; ++place) {
        const auto found = std::count_if(order.begin(), order.begin() + place, is_match);
        if (is_match(order[place - 1])) precisions += static_cast<double>(found) / place;
      }
      return precisions / matches;
    };
    ASSERT_EQ(got.r_precision[query],
              std::count_if(order.begin(), order.begin() + matches, is_match) / double(matches));
    ASSERT_EQ(got.average_precision_at_r[query], average_precision(matches));
    if (drawn.depth == Depth::kFirstR) return;
    ASSERT_EQ(got.average_precision[query], average_precision(std::ssize(order)));
  }
}

class Searching : public testing::Test {
 protected:
  std::unique_ptr<Collectives> collectives = make_collectives(world(), test::device());
};

TEST_F(Searching, EqualsBruteForceBitForBitHoweverItIsCutUp) {
  for (int64_t seed = 0; seed < 144; ++seed) {
    SCOPED_TRACE(seed);
    const Case drawn(seed);
    const HostEmbeddings queries = embeddings_of(drawn.queries);
    const HostEmbeddings other = embeddings_of(drawn.other);
    const Search search{queries, drawn.same_set ? queries : other, world(), test::device(), *collectives};
    const int64_t k = seed % 5 == 0 ? kMostNeighbours : 1 + drawn.random.below(20, 12);
    const int64_t length = list_length(search, k);
    std::vector<int64_t> ids;
    std::vector<double> scores;
    const Retrieval got =
        retrieve(search, {drawn.sweep, drawn.matching, k,
                          [&](const NeighbourLists& lists) {
                            std::ranges::copy(gather_rows(world(), lists.ids), std::back_inserter(ids));
                            std::ranges::copy(gather_rows(world(), lists.scores), std::back_inserter(scores));
                          },
                          drawn.depth});
    ASSERT_EQ(std::ssize(ids), queries.rows() * length);
    for (int64_t query = world().rank(); query < queries.rows(); query += world().size()) {
      check_query(drawn, query, got, std::span(ids).subspan(query * length, length),
                  std::span(scores).subspan(query * length, length));
    }
  }
}

TEST_F(Searching, AllPairsEqualsSortingEveryScore) {
  for (int64_t seed = 0; seed < 36; ++seed) {
    SCOPED_TRACE(seed);
    Case drawn(seed);
    if (drawn.matching == Matching::kPaired) continue;
    drawn.sweep.cosine |= drawn.hardness == Hardness::kWildNorms;  // levels do not resolve 120 orders of magnitude
    const HostEmbeddings queries = embeddings_of(drawn.queries);
    const HostEmbeddings other = embeddings_of(drawn.other);
    const AllPairs got = score_all_pairs(
        {queries, drawn.same_set ? queries : other, world(), test::device(), *collectives}, drawn.sweep);

    std::vector<double> genuine;
    std::vector<double> impostors;
    for (int64_t i = 0; i < queries.rows(); ++i) {
      const std::vector<double> scores = test::plain_scores(drawn.queries, i, drawn.gallery(), drawn.sweep.cosine);
      for (int64_t j = drawn.same_set ? i + 1 : 0; j < std::ssize(scores); ++j) {
        if (!drawn.is_left_out(i, j)) (drawn.matches(i, j) ? genuine : impostors).push_back(scores[j]);
      }
    }
    ASSERT_EQ(got.genuine, std::ssize(genuine));
    ASSERT_EQ(got.impostors, std::ssize(impostors));
    ASSERT_EQ(got.points.size(), genuine.empty() || impostors.empty() ? 0 : kReportedFars.size());
    for (const OperatingPoint& point : got.points) {
      EXPECT_EQ(point.tar, Roc(genuine, impostors).tar_within(point.far));
      const auto is_accepted = [&](double score) { return score >= point.threshold; };
      EXPECT_EQ(std::ranges::count_if(genuine, is_accepted), std::lround(point.tar * got.genuine));
      EXPECT_LE(std::ranges::count_if(impostors, is_accepted), allowed_false_accepts(point.far, got.impostors));
    }
  }
}

TEST_F(Searching, GivesTheGoldenRanksAndMetrics) {
  const auto golden = nlohmann::json::parse(read_file("tests/golden/retrieval.json", "the golden values"));
  const auto side = [&](const char* name) {
    std::vector<float> values;
    for (const auto& row : golden[name]) values.insert(values.end(), row.begin(), row.end());
    return HostEmbeddings(name, values, std::ssize(golden[name][0]));
  };
  for (const ScreenKind screen :
       {ScreenKind::kInt8, ScreenKind::kBFloat16, ScreenKind::kPrepared, ScreenKind::kFloat32}) {
    const Retrieval got =
        retrieve({side("queries"), side("gallery"), world(), test::device(), *collectives},
                 {.sweep = {.cosine = false, .screen = usable(screen)}, .matching = Matching::kPaired});
    for (const auto& [direction, ranks] :
         {std::pair{"query_to_gallery", got.ranks}, {"gallery_to_query", got.gallery_ranks}}) {
      EXPECT_EQ(nlohmann::json(ranks), golden[fmt::format("{}_ranks", direction)]);
      for (const char* key : {"R@1", "R@5", "R@10", "mean_rank", "median_rank"}) {
        EXPECT_EQ(rank_metrics(ranks, 10)[key], golden["metrics"][fmt::format("{}_{}", direction, key)]) << key;
      }
    }
  }
}

TEST_F(Searching, TheScreenIsOnlyAsFineAsTheScoresNeed) {
  SKIP_UNLESS_ON_CPU("only a CPU has screens in integers, and judges a screen after every tile");
  const auto tiles = [&](Hardness hardness, ScreenKind screen) {
    const HostEmbeddings set = embeddings_of(test::hard_set(hardness, 800, 16, 1, Random(1, "set")));
    const HostEmbeddings copy = set;  // NOLINT(performance-unnecessary-copy-initialization): one object is one set
    const SweepOptions sweep{.screen = screen, .plan = SweepPlan{120, 800, 20, 160}};
    return retrieve({set, copy, world(), test::device(), *collectives}, {.sweep = sweep, .matching = Matching::kPaired})
        .tiles;
  };
  EXPECT_THAT(tiles(Hardness::kRandom, ScreenKind::kBFloat16), testing::ElementsAre(0, testing::Ge(200), 0, 0, 0));
  EXPECT_THAT(tiles(Hardness::kRandom, ScreenKind::kPrepared), testing::ElementsAre(0, 0, testing::Ge(200), 0, 0));
  for (const ScreenKind screen : {ScreenKind::kBFloat16, ScreenKind::kPrepared}) {
    const auto [int8, bf16, int16, fp32, exact] = tiles(Hardness::kCollapsed, screen);
    EXPECT_GT(exact, 5 * (bf16 + int16 + fp32));
    EXPECT_EQ(screen == ScreenKind::kPrepared ? bf16 : int16, 0);
    EXPECT_EQ(int8, 0);
  }
  const auto [int8, bf16, int16, fp32, exact] = tiles(Hardness::kCollapsed, ScreenKind::kInt8);
  EXPECT_GT(int8, 0);
  EXPECT_GT(exact, 5 * (int8 + bf16 + int16 + fp32));
}

TEST_F(Searching, AllRanksNameTheFirstRowThatHasNoScore) {
  const auto search_with = [&](float value, bool cosine) {
    std::vector<float> values(40, 1);
    values[26] = values[27] = values[38] = values[39] = value;
    const HostEmbeddings set("a.npy", values, 2);
    retrieve({set, set, world(), test::device(), *collectives}, {.sweep = {.cosine = cosine}, .k = 1});
  };
  EXPECT_THAT([&] { search_with(NAN, false); }, test::fails_with<AgreedError>("a.npy, row 13 holds a NaN"));
  EXPECT_THAT([&] { search_with(INFINITY, true); }, test::fails_with<AgreedError>("a.npy, row 13 holds an infinity"));
  EXPECT_THAT([&] { search_with(0, true); },
              test::fails_with<AgreedError>("a.npy, row 13 is all zeros", "--metric dot"));
  EXPECT_NO_THROW(search_with(0, false));
}

}  // namespace
}  // namespace throng
