// The contrastive kernels in which lanes work together, so that they also run as teams. tests/mpi has the whole losses.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/random.hpp"
#include "kernels/contrastive/pairs.hpp"
#include "kernels/contrastive/tiles.hpp"
#include "support/device_vector.hpp"

namespace throng::kernels {
namespace {

using Floats = test::DeviceVector<float>;
using Doubles = test::DeviceVector<double>;

std::vector<float> random_cosines(int64_t count) {
  std::vector<float> cosines(count);
  const Random random(1, "cosines");
  for (int64_t i = 0; i < count; ++i) cosines[i] = random.uniform(i, -1, 1);
  return cosines;
}

/// Softmaxes that have no negative yet, and whose pairs' cosines are -1.
struct OpenSoftmaxes {
  explicit OpenSoftmaxes(int64_t count) : peaks(Floats::filled(count, 1, -1)), others(Floats::filled(count)) {}

  void expect_sums(double scale, const std::vector<double>& wanted) const {
    const std::vector<float> found_peaks = peaks.read();
    const std::vector<float> found = others.read();
    for (size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_NEAR(found[i] * std::exp(scale * found_peaks[i]) / wanted[i], 1, 1e-5) << i;
    }
  }

  Floats peaks;
  Floats others;
};

TEST(ContrastiveKernels, RowsAndColumnsSumTheNegativesOfSeveralTiles) {
  constexpr int64_t kRows = kBandRows + 11;
  constexpr int64_t kColumns = 531;  // more than a strip
  constexpr double kScale = 100;
  const Doubles numbers({0, kScale, 0});
  const OpenSoftmaxes rows(kRows);
  const OpenSoftmaxes columns(kColumns);
  const Floats bands = Floats::filled(4, kColumns, NAN);
  std::vector<uint8_t> is_padding(kColumns);
  is_padding[7] = 1;
  std::vector<double> of_rows(kRows);
  std::vector<double> of_columns(kColumns);
  for (const bool hides : {true, false}) {
    std::vector<float> cosines = random_cosines(kRows * kColumns);
    if (!hides) std::ranges::reverse(cosines);
    const Floats tile(cosines, kColumns);
    if (hides) {
      hide_pairs(2, 500, 31, tile);
      hide_padding(test::DeviceVector<uint8_t>(is_padding), tile);
    }
    add_to_rows(tile, numbers, {.peaks = rows.peaks, .others = rows.others});
    add_to_columns(tile, numbers, bands, {.peaks = columns.peaks, .others = columns.others});
    for (int64_t i = 0; i < kRows; ++i) {
      for (int64_t j = 0; j < kColumns; ++j) {
        if (hides && (j == 7 || (j >= 500 && i - 2 == j - 500))) continue;
        of_rows[i] += std::exp(kScale * cosines[i * kColumns + j]);
        of_columns[j] += std::exp(kScale * cosines[i * kColumns + j]);
      }
    }
  }
  rows.expect_sums(kScale, of_rows);
  columns.expect_sums(kScale, of_columns);
}

TEST(ContrastiveKernels, SigmoidsAndTheirLossesAreAsPreciseAsTheLogits) {
  constexpr int64_t kRows = 401;
  constexpr int64_t kColumns = 3;
  std::vector<float> cosines;
  for (int64_t i = 0; i < kRows; ++i) cosines.insert(cosines.end(), kColumns, static_cast<float>(i - 200) / 256);
  const Floats tile(cosines, kColumns);
  const Doubles terms = Doubles::filled(kRows, kPairTerms);
  sigmoid_slopes(Doubles({0, 32, -2}), terms, tile);
  const std::vector<float> slopes = tile.read();
  const std::vector<double> sums = terms.read();
  for (int64_t i = 0; i < kRows; ++i) {
    const double logit = 32.0 * cosines[i * kColumns] - 2;
    const double sigmoid = 1 / (1 + std::exp(-logit));
    EXPECT_NEAR(slopes[i * kColumns + 2] / sigmoid, 1, 3e-6) << logit;
    EXPECT_NEAR(sums[i * kPairTerms + kBiasTerm] / sigmoid, kColumns, 1e-5) << logit;
    EXPECT_NEAR(sums[i * kPairTerms + kLossTerm] / std::log1p(std::exp(logit)), kColumns, 1e-5) << logit;
  }
}

TEST(ContrastiveKernels, APairGoesThroughTheNormalisationAndBack) {
  const Floats images = Floats::filled(1, 2);
  const Floats texts = Floats::filled(1, 2);
  const Floats image_sums = Floats::filled(1, 2, NAN);
  const Floats text_sums({1, 1}, 2);
  const Floats norms = Floats::filled(1, 2);
  const Floats cosines = Floats::filled(1);
  const Doubles terms = Doubles::filled(1, kPairTerms);
  const Pairs pairs{images, texts, image_sums, text_sums, norms, cosines, terms};
  begin_pairs(Floats({3, 4, 0, 2}, 4), pairs);
  EXPECT_FLOAT_EQ(cosines.read()[0], 0.8F);

  terms.write({0, 0, 0, /*kPairSlope=*/-1});
  const Floats gradients = Floats::filled(1, 4);
  finish_pairs(pairs, Doubles({0, 10, 0}), test::struct_on_device(StepValues{.loss_scale = 2}).get(), 4, gradients);
  // By the unit vectors they are (0, -1) and (0.4, 0.2), times 10 x 2 / 4.
  EXPECT_THAT(gradients.read(), testing::Pointwise(testing::FloatNear(1e-6F), {0.48F, -0.36F, 1.0F, 0.0F}));
  EXPECT_NEAR(terms.read()[kLogScaleTerm], -8, 1e-6);
}

}  // namespace
}  // namespace throng::kernels
