// The collectors of a search against brute force: a CPU's, and those that a GPU's teams run.
#include <gtest/gtest.h>

#include <bit>

#include "kernels/search/retrieval.hpp"
#include "kernels/search/team_collectors.hpp"
#include "support/device_vector.hpp"
#include "support/plain_retrieval.hpp"

namespace throng::kernels {
namespace {

using test::DeviceVector;
using test::Hardness;
using Integers = DeviceVector<int64_t>;

struct Collectors {
  const char* name;
  decltype(&kernels::collect_neighbours) collect_neighbours;
  decltype(&kernels::collect_best_matches) collect_best_matches;
  decltype(&kernels::merge_lists) merge_lists;
  decltype(&kernels::sort_lists) sort_lists;
  decltype(&kernels::count_ahead_in_rows) count_ahead_in_rows;
  decltype(&kernels::count_ahead_in_columns) count_ahead_in_columns;
  decltype(&kernels::count_levels) count_levels;
  decltype(&kernels::count_between_matches) count_between_matches;
};

const std::array kCollectors{
    Collectors{"the device's own", collect_neighbours, collect_best_matches, merge_lists, sort_lists,
               count_ahead_in_rows, count_ahead_in_columns, count_levels, count_between_matches},
    Collectors{"teams", teams::collect_neighbours, teams::collect_best_matches, teams::merge_lists, [](Buffer) {},
               teams::count_ahead_in_rows, teams::count_ahead_in_columns, teams::count_levels,
               teams::count_between_matches}};

struct Side {
  test::PlainSet set;
  DeviceVector<float> values;
  DeviceVector<double> norms;
  Integers labels;
  Rows rows{values, norms, labels};

  Side(Hardness hardness, int64_t count, const char* purpose)
      : set(test::hard_set(hardness, count, 37, 4, Random(1, purpose))),
        values(set.values, set.dimensions),
        norms(DeviceVector<double>::filled(count)),
        labels(set.labels) {
    measure_norms(rows);
  }
};

Integers empty_lists(int64_t rows, int64_t length) {
  const Integers lists = Integers::filled(rows, 2 * length);
  clear_lists(lists);
  return lists;
}

/// Pairs with a screen that is as wrong as its bound allows, one way or the other for each pair.
class Pairs {
 public:
  static constexpr double kError = 0.02;

  /// If both sides are one object, `rows` are some of the gallery's own.
  Pairs(const Side& queries, Range rows, const Side& gallery) : queries_(queries), rows_(rows), gallery_(gallery) {
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      scores.push_back(test::plain_scores(queries.set, i, gallery.set, true));
      orders.push_back(test::plain_order(scores.back(), same_set() ? i : -1));
    }
  }

  bool same_set() const { return &queries_ == &gallery_; }
  bool match(int64_t i, int64_t j) const {
    const int64_t label = queries_.set.labels[rows_.begin + i];
    return label >= 0 && label == gallery_.set.labels[j];
  }

  /// The tile of `columns` under each kind of screen: fp32, exact, and bf16.
  std::vector<Tile> tiles(Range columns) {
    std::vector<float> wrong;
    std::vector<BFloat16> rounded;
    const Random signs(1, "signs");
    for (const std::vector<double>& row : scores) {
      for (int64_t j = columns.begin; j < columns.end; ++j) {
        wrong.push_back(static_cast<float>(row[j] + (signs.below(std::ssize(wrong), 2) == 0 ? kError : -kError)));
        rounded.push_back(narrow<BFloat16>(wrong.back()));
      }
    }
    std::vector<Tile> made(3, {queries_.rows.slice(rows_), gallery_.rows.slice(columns), {}, {}, kError, doubts});
    for (Tile& tile : made) tile.same_set = same_set();
    made[0].screened = kept(wrong, columns);
    made[1].screened = kept(wrong, columns);
    made[1].exact = kept(std::vector<double>(wrong.size()), columns);
    made[1].error = 0;
    score_tile(made[1]);
    made[2].screened = kept(rounded, columns);
    return made;
  }

  /// `lists` must be sorted.
  void expect_best_in(const Integers& lists) const {
    const std::vector<int64_t> entries = lists.read();
    for (int64_t i = 0; i < rows_.size(); ++i) {
      for (int64_t place = 0; place < lists.columns / 2; ++place) {
        const int64_t j = orders[i][place];
        ASSERT_EQ(entries[i * lists.columns + 2 * place + 1], 2 * j + (match(i, j) ? 1 : 0)) << i << ", " << place;
        ASSERT_EQ(entries[i * lists.columns + 2 * place], std::bit_cast<int64_t>(scores[i][j]));
      }
    }
  }

  /// What count_between_matches() should count, with lists of this length.
  std::vector<int64_t> between_matches(int64_t length) const {
    std::vector<int64_t> counts(rows_.size() * length);
    for (int64_t i = 0; i < rows_.size(); ++i) {
      int64_t matches = 0;
      int64_t others = 0;
      for (const int64_t j : orders[i]) {
        if (match(i, j)) counts.at(i * length + matches++) = others;
        others = match(i, j) ? 0 : others + 1;
      }
    }
    return counts;
  }

  /// What count_levels() should count.
  std::vector<int64_t> histograms(const std::vector<int64_t>& starts, int shift, int64_t bins) const {
    std::vector<int64_t> counts(starts.size() * 2 * bins);
    for (int64_t i = 0; i < rows_.size(); ++i) {
      for (int64_t j = same_set() ? rows_.begin + i + 1 : 0; j < gallery_.set.rows(); ++j) {
        const auto level = static_cast<int64_t>(std::floor(std::ldexp(scores[i][j], kLevelBits)));
        for (size_t histogram = 0; histogram < starts.size(); ++histogram) {
          const int64_t bin = (level - starts[histogram]) >> shift;
          if (0 <= bin && bin < bins) ++counts[2 * (histogram * bins + bin) + (match(i, j) ? 1 : 0)];
        }
      }
    }
    return counts;
  }

  std::vector<std::vector<double>> scores;   ///< [rows, gallery]
  std::vector<std::vector<int64_t>> orders;  ///< each row's neighbours, best first
  Integers doubts = Integers::filled(1);

 private:
  template <class T>
  Buffer kept(const std::vector<T>& values, Range columns) {
    const auto vector = std::make_shared<DeviceVector<T>>(values, columns.size());
    memory_.push_back(vector);
    return *vector;
  }

  const Side& queries_;
  Range rows_;
  const Side& gallery_;
  std::vector<std::shared_ptr<void>> memory_;
};

constexpr int64_t level_of(double score) { return static_cast<int64_t>(score * (int64_t{1} << kLevelBits)); }

/// One square tile, a little larger than the patch that a team counts down.
class WorstScreen : public testing::TestWithParam<Hardness> {
 protected:
  static constexpr int64_t kRows = 150;

  Side queries{GetParam(), kRows, "queries"};
  Side gallery{GetParam(), kRows, "gallery"};
  Pairs pairs{queries, {0, kRows}, gallery};
  std::vector<Tile> tiles = pairs.tiles({0, kRows});
};

TEST_P(WorstScreen, StillGivesTheExactNeighbours) {
  for (const Collectors& collectors : kCollectors) {
    SCOPED_TRACE(collectors.name);
    for (const Tile& tile : tiles) {
      const Integers lists = empty_lists(kRows, 7);
      collectors.collect_neighbours(tile, lists);
      collectors.sort_lists(lists);
      pairs.expect_best_in(lists);
    }
  }
}

TEST_P(WorstScreen, StillGivesTheExactRanksInBothDirections) {
  const Integers matches = empty_lists(kRows, 1);
  score_diagonal(queries.rows, gallery.rows, matches);
  std::vector<int64_t> row_places;
  std::vector<int64_t> column_places;
  for (int64_t i = 0; i < kRows; ++i) {
    std::vector<double> column(kRows);
    for (int64_t query = 0; query < kRows; ++query) column[query] = pairs.scores[query][i];
    const auto place = [i](const std::vector<int64_t>& order) { return std::ranges::find(order, i) - order.begin(); };
    row_places.push_back(place(pairs.orders[i]));
    column_places.push_back(place(test::plain_order(column)));
  }
  for (const Collectors& collectors : kCollectors) {
    for (const Tile& tile : tiles) {
      const Integers in_rows = Integers::filled(kRows);
      const Integers in_columns = Integers::filled(kRows);
      collectors.count_ahead_in_rows(tile, matches, in_rows);
      collectors.count_ahead_in_columns(tile, matches, in_columns);
      ASSERT_EQ(in_rows.read(), row_places) << collectors.name;
      ASSERT_EQ(in_columns.read(), column_places) << collectors.name;
    }
  }
}

TEST_P(WorstScreen, StillGivesTheExactPlaceOfEveryMatch) {
  for (const Collectors& collectors : kCollectors) {
    const Integers matches = empty_lists(kRows, 60);
    collectors.collect_best_matches(queries.rows, gallery.rows, /*same_set=*/false, matches);
    collectors.sort_lists(matches);
    for (const Tile& tile : tiles) {
      const Integers between = Integers::filled(kRows, 60);
      collectors.count_between_matches(tile, matches, between);
      ASSERT_EQ(between.read(), pairs.between_matches(60)) << collectors.name;
    }
  }
}

TEST_P(WorstScreen, StillPutsEachPairInItsBin) {
  constexpr int kShift = kLevelBits - 3;
  constexpr int64_t kBins = 11;
  const std::vector<int64_t> starts{level_of(-0.25)};
  for (const Collectors& collectors : kCollectors) {
    const Integers counts = Integers::filled(1, 2 * kBins);
    collectors.count_levels(tiles[0], Integers(starts), kShift, counts);
    EXPECT_EQ(counts.read(), pairs.histograms(starts, kShift, kBins)) << collectors.name;
  }
}

TEST_P(WorstScreen, EveryCollectorReportsAsManyDoubts) {
  const Integers matches = empty_lists(kRows, 1);
  const Integers ahead = Integers::filled(kRows);
  score_diagonal(queries.rows, gallery.rows, matches);
  const auto doubts = [&](const Collectors& collectors) {
    pairs.doubts.write({0});
    collectors.count_ahead_in_rows(tiles[0], matches, ahead);
    collectors.count_ahead_in_columns(tiles[0], matches, ahead);
    collectors.count_levels(tiles[0], Integers({level_of(-2)}), kLevelBits - 3, Integers::filled(1, 64));
    return pairs.doubts.read()[0];
  };
  EXPECT_GT(doubts(kCollectors[1]), 2 * kRows);
  EXPECT_EQ(doubts(kCollectors[1]), doubts(kCollectors[0]));
}

TEST_P(WorstScreen, AWholeTileHasTheBitsOfTheDefinition) {
  const auto scored = DeviceVector<double>::filled(kRows, kRows);
  Tile whole = tiles[0];
  whole.queries = queries.rows.slice({0, kRows - 1});
  whole.exact = scored;
  score_tile(whole);
  const std::vector<double> exact = scored.read();
  for (int64_t at = 0; at < (kRows - 1) * kRows; ++at) ASSERT_EQ(exact[at], pairs.scores[at / kRows][at % kRows]);
  EXPECT_EQ(exact.back(), 0);
}

/// A few of a set's rows against all of it, in two tiles. The rows, the lists and the histograms are all longer than
/// what a team holds in its shared memory at once.
class LongRows : public testing::TestWithParam<Hardness> {
 protected:
  static constexpr int64_t kColumns = 4700;
  static constexpr Range kRows{298, 303};
  static constexpr std::array<Range, 2> kParts{{{0, 300}, {300, kColumns}}};

  Side set{GetParam(), kColumns, "set"};
  Pairs pairs{set, kRows, set};
  std::array<std::vector<Tile>, 2> tiles{pairs.tiles(kParts[0]), pairs.tiles(kParts[1])};
};

TEST_P(LongRows, ListsAreExactOverSeveralTilesAndWhenMerged) {
  for (const Collectors& collectors : kCollectors) {
    for (const int64_t length : {1, 256, 700}) {
      SCOPED_TRACE(testing::Message() << collectors.name << ", length " << length);
      const Integers both = empty_lists(kRows.size(), length);
      collectors.collect_neighbours(tiles[0][0], both);
      collectors.collect_neighbours(tiles[1][2], both);
      collectors.sort_lists(both);
      pairs.expect_best_in(both);

      const Integers first = empty_lists(kRows.size(), length);
      const Integers second = empty_lists(kRows.size(), length);
      collectors.collect_neighbours(tiles[0][1], first);
      collectors.collect_neighbours(tiles[1][1], second);
      collectors.merge_lists(second, first);
      collectors.sort_lists(first);
      pairs.expect_best_in(first);
    }
  }
}

TEST_P(LongRows, TheBestMatchHasItsExactPlace) {
  for (const Collectors& collectors : kCollectors) {
    SCOPED_TRACE(collectors.name);
    const Integers matches = empty_lists(kRows.size(), 1);
    const Integers ahead = Integers::filled(kRows.size());
    for (const Range part : kParts) {
      collectors.collect_best_matches(set.rows.slice(kRows), set.rows.slice(part), /*same_set=*/true, matches);
    }
    for (const std::vector<Tile>& part : tiles) collectors.count_ahead_in_rows(part[0], matches, ahead);
    for (int64_t i = 0; i < kRows.size(); ++i) {
      const std::vector<int64_t>& order = pairs.orders[i];
      const auto best = std::ranges::find_if(order, [&](int64_t j) { return pairs.match(i, j); });
      EXPECT_EQ(matches.read()[2 * i + 1], best == order.end() ? Neighbour::kNobody : 2 * *best + 1);
      EXPECT_EQ(ahead.read()[i], best == order.end() ? 0 : best - order.begin());
    }
  }
}

TEST_P(LongRows, EveryMatchHasItsExactPlace) {
  constexpr int64_t kLength = 1100;
  for (const Collectors& collectors : kCollectors) {
    const Integers matches = empty_lists(kRows.size(), kLength);
    const Integers between = Integers::filled(kRows.size(), kLength);
    for (const Range part : kParts) {
      collectors.collect_best_matches(set.rows.slice(kRows), set.rows.slice(part), /*same_set=*/true, matches);
    }
    collectors.sort_lists(matches);
    for (const std::vector<Tile>& part : tiles) collectors.count_between_matches(part[0], matches, between);
    EXPECT_EQ(between.read(), pairs.between_matches(kLength)) << collectors.name;
  }
}

TEST_P(LongRows, EachPairIsInItsBinOfEveryHistogram) {
  constexpr int kShift = kLevelBits - 12;
  constexpr int64_t kBins = 1500;
  const std::vector<int64_t> starts{level_of(-0.25), level_of(0), level_of(0.875)};
  for (const Collectors& collectors : kCollectors) {
    const Integers counts = Integers::filled(std::ssize(starts), 2 * kBins);
    for (const std::vector<Tile>& part : tiles) collectors.count_levels(part[0], Integers(starts), kShift, counts);
    EXPECT_EQ(counts.read(), pairs.histograms(starts, kShift, kBins)) << collectors.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Retrieval, WorstScreen,
                         testing::Values(Hardness::kRandom, Hardness::kIntegers, Hardness::kNearTies,
                                         Hardness::kCollapsed));
INSTANTIATE_TEST_SUITE_P(Retrieval, LongRows, testing::Values(Hardness::kRandom, Hardness::kNearTies));

}  // namespace
}  // namespace throng::kernels
