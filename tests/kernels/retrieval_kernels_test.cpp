#include <gtest/gtest.h>

#include "kernels/search/retrieval.hpp"
#include "support/plain_retrieval.hpp"

namespace throng::kernels {
namespace {

using test::Hardness;

struct Side {
  test::PlainSet set;
  std::vector<double> norms;
  Rows rows;

  Side(Hardness hardness, int64_t count, const char* purpose)
      : set(test::hard_set(hardness, count, 37, 4, Random(1, purpose))),
        norms(count),
        rows{host_buffer(set.values, set.dimensions), host_buffer(norms), host_buffer(set.labels)} {
    measure_norms(rows);
  }
};

/// A tile whose screen is as wrong as its bound allows, one way or the other for each pair.
class WorstScreen : public testing::TestWithParam<Hardness> {
 protected:
  static constexpr int64_t kRows = 150;
  static constexpr double kError = 0.02;

  WorstScreen() {
    const Random signs(1, "signs");
    for (int64_t i = 0; i < kRows; ++i) {
      scores.push_back(test::plain_scores(queries.set, i, gallery.set, true));
      for (int64_t j = 0; j < kRows; ++j) {
        const double wrong = scores[i][j] + (signs.below(i * kRows + j, 2) == 0 ? kError : -kError);
        screened[i * kRows + j] = static_cast<float>(wrong);
        rounded[i * kRows + j] = narrow<BFloat16>(static_cast<float>(wrong));
      }
    }
  }

  Tile tile(Buffer screen) { return {queries.rows, gallery.rows, screen, {}, kError, host_buffer(doubts)}; }
  std::vector<Tile> tiles() { return {tile(host_buffer(screened, kRows)), tile(host_buffer(rounded, kRows))}; }

  Side queries{GetParam(), kRows, "queries"};
  Side gallery{GetParam(), kRows, "gallery"};
  std::vector<std::vector<double>> scores;
  std::vector<float> screened = std::vector<float>(kRows * kRows);
  std::vector<BFloat16> rounded = std::vector<BFloat16>(kRows * kRows);
  std::vector<int64_t> doubts{0};
};

TEST_P(WorstScreen, StillGivesTheExactNeighbours) {
  constexpr int64_t kLength = 7;
  for (const Tile& each : tiles()) {
    const std::vector<int64_t> lists(kRows * 2 * kLength);
    clear_lists(host_buffer(lists, 2 * kLength));
    collect_neighbours(each, host_buffer(lists, 2 * kLength));
    sort_lists(host_buffer(lists, 2 * kLength));
    for (int64_t i = 0; i < kRows; ++i) {
      const std::vector<int64_t> order = test::plain_order(scores[i]);
      for (int64_t place = 0; place < kLength; ++place)
        ASSERT_EQ(lists[2 * (i * kLength + place) + 1] / 2, order[place]);
    }
  }
}

TEST_P(WorstScreen, StillGivesTheExactRanksInBothDirections) {
  const std::vector<int64_t> matches(2 * kRows);
  score_diagonal(queries.rows, gallery.rows, host_buffer(matches, 2));
  for (const Tile& each : tiles()) {
    const std::vector<int64_t> in_rows(kRows);
    const std::vector<int64_t> in_columns(kRows);
    count_ahead_in_rows(each, host_buffer(matches, 2), host_buffer(in_rows));
    count_ahead_in_columns(each, host_buffer(matches, 2), host_buffer(in_columns));
    for (int64_t i = 0; i < kRows; ++i) {
      std::vector<double> column(kRows);
      for (int64_t query = 0; query < kRows; ++query) column[query] = scores[query][i];
      const auto place = [i](const std::vector<int64_t>& order) { return std::ranges::find(order, i) - order.begin(); };
      ASSERT_EQ(in_rows[i], place(test::plain_order(scores[i])));
      ASSERT_EQ(in_columns[i], place(test::plain_order(column)));
    }
  }
}

TEST_P(WorstScreen, StillPutsEachPairInItsBin) {
  constexpr int kShift = kLevelBits - 3;
  const std::vector<int64_t> starts{-(int64_t{2} << kShift)};
  std::vector<int64_t> expected(2 * 11);
  for (int64_t i = 0; i < kRows; ++i) {
    for (int64_t j = 0; j < kRows; ++j) {
      const auto bin = static_cast<int64_t>(std::floor(scores[i][j] * 8)) + 2;
      const bool genuine = queries.set.labels[i] >= 0 && queries.set.labels[i] == gallery.set.labels[j];
      if (bin >= 0) ++expected.at(2 * bin + (genuine ? 1 : 0));
    }
  }
  const std::vector<int64_t> counts(expected.size());
  count_levels(tiles()[0], host_buffer(starts), kShift, host_buffer(counts, std::ssize(counts)));
  EXPECT_EQ(counts, expected);
}

TEST_P(WorstScreen, AWholeTileHasTheBitsOfTheDefinition) {
  const std::vector<double> exact(kRows * kRows);
  Tile whole = tiles()[0];
  whole.queries = queries.rows.slice({0, kRows - 1});
  whole.exact = host_buffer(exact, kRows);
  score_tile(whole);
  for (int64_t at = 0; at < (kRows - 1) * kRows; ++at) ASSERT_EQ(exact[at], scores[at / kRows][at % kRows]);
  EXPECT_EQ(exact.back(), 0);
}

INSTANTIATE_TEST_SUITE_P(Retrieval, WorstScreen,
                         testing::Values(Hardness::kRandom, Hardness::kIntegers, Hardness::kNearTies,
                                         Hardness::kCollapsed));

}  // namespace
}  // namespace throng::kernels
