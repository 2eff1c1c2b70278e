#include "device/int8_rows.hpp"

#include "support/fixture.hpp"
#include "support/plain_retrieval.hpp"

namespace throng {
namespace {

Int8Rows rounded(const std::vector<float>& values, int64_t length) {
  Int8Rows rows(std::ssize(values) / length + 3, length);
  rows.set(host_buffer(values, length));
  return rows;
}

/// Small integers times a power of two that depends on the row. Each row reaches 127, so rounding changes nothing.
std::vector<float> whole_rows(int64_t rows, int64_t length, const char* purpose) {
  const Random random(1, purpose);
  std::vector<float> values(rows * length);
  for (int64_t at = 0; at < rows * length; ++at) {
    const int64_t row = at / length;
    const int64_t whole = at % length == row % length ? 127 - 254 * (row % 2) : random.below(at, 255) - 127;
    values[at] = std::ldexp(static_cast<float>(whole), static_cast<int>(row % 7) - 12);
  }
  return values;
}

TEST(Int8Rows, RowsThatNeedNoRoundingGetExactProductsInAnyShape) {
  for (const int64_t length : {1, 3, 64, 515}) {
    for (const auto [rows, columns] : {std::array<int64_t, 2>{1, 1}, {1, 70}, {37, 1}, {67, 131}}) {
      const std::vector<float> left = whole_rows(rows + 2, length, "left");
      const std::vector<float> right = whole_rows(columns, length, "right");
      const std::vector<float> products(rows * columns, NAN);
      rounded(left, length).multiply({2, rows + 2}, rounded(right, length), host_buffer(products, columns));
      for (int64_t at = 0; at < rows * columns; ++at) {
        ASSERT_EQ(products[at],
                  test::plain_dot(&left[(2 + at / columns) * length], &right[at % columns * length], length))
            << rows << " x " << columns << " x " << length << ", at " << at;
      }
    }
  }
}

TEST(Int8Rows, TheLongestRowsDoNotOverflow) {
  const std::vector<float> rows(2 * Int8Rows::kLongestRow, 127);
  const std::vector<float> products(4);
  const Int8Rows both = rounded(rows, Int8Rows::kLongestRow);
  both.multiply({0, 2}, both, host_buffer(products, 2));
  EXPECT_THAT(products, testing::Each(127.0F * 127 * Int8Rows::kLongestRow));
}

TEST(Int8Rows, MeasuresHowFarEachRowHasMoved) {
  constexpr int64_t kLength = 131;
  constexpr int64_t kRows = 9;
  std::vector<float> values = test::hard_set(test::Hardness::kWildNorms, kRows, kLength, 1, Random(1, "rows")).values;
  values[4 * kLength] *= 200;  // one large value makes the whole row coarse
  std::vector<float> identity(kLength * kLength);
  for (int64_t k = 0; k < kLength; ++k) identity[k * kLength + k] = 1;
  const Int8Rows rows = rounded(values, kLength);
  std::vector<float> moves(values.size());
  rows.multiply({0, kRows}, rounded(identity, kLength), host_buffer(moves, kLength));
  for (size_t at = 0; at < moves.size(); ++at) moves[at] -= values[at];

  const auto norm = [](const float* row) { return std::sqrt(test::plain_dot(row, row, kLength)); };
  double most = 0;
  for (int64_t i = 0; i < kRows; ++i) {
    const double moved = norm(&moves[i * kLength]) / norm(&values[i * kLength]);
    EXPECT_THAT(moved / rows.rounding({i, i + 1}), testing::AllOf(testing::Gt(0.99), testing::Lt(1))) << i;
    most = std::max(most, rows.rounding({i, i + 1}));
  }
  EXPECT_EQ(rows.rounding({0, kRows}), most);
}

TEST(Int8Rows, RowsTooSmallToScaleBecomeZeros) {
  const Int8Rows rows = rounded({0, 0, 1e-40F, -1e-38F, 127, 1}, 2);
  const std::vector<float> products(9, NAN);
  rows.multiply({0, 3}, rows, host_buffer(products, 3));
  EXPECT_THAT(products, testing::ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 127 * 127 + 1));
  EXPECT_EQ(rows.rounding({0, 2}), 0);
}

}  // namespace
}  // namespace throng
