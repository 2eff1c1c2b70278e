#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "kernels/head/centres.hpp"
#include "kernels/head/class_sampling.hpp"
#include "kernels/head/softmax.hpp"
#include "support/device_vector.hpp"

namespace throng::kernels {
namespace {

using test::DeviceVector;
using Floats = DeviceVector<float>;
using Integers = DeviceVector<int32_t>;

std::vector<int64_t> picked_on(int ranks, int64_t classes, int64_t picks, int64_t step) {
  std::vector<int64_t> ids;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range mine = Partition(classes, ranks)[rank];
    const ClassPicks drawn(classes, picks, mine, Random(3, "classes", step));
    EXPECT_LE(drawn.count(), mine.size() * picks / classes + 2);
    const Integers listed = Integers::filled(drawn.count() + 2);
    list_sampled_rows(drawn, Integers({77, 78}), 1, listed);
    const std::vector<int32_t> rows = listed.read();
    EXPECT_THAT(std::vector(rows.end() - 2, rows.end()), testing::ElementsAre(77, -1));
    for (int64_t slot = 0; slot < drawn.count(); ++slot) {
      EXPECT_EQ(drawn.slot(rows[slot]), slot);
      ids.push_back(mine.begin + rows[slot]);
    }
    for (int64_t row = 0; row < mine.size(); ++row) EXPECT_EQ(drawn.slot(row) >= 0, drawn.has_picked(mine.begin + row));
  }
  return ids;
}

TEST(ClassSampling, DrawsTheSameClassesOnAnyRankCount) {
  for (const auto& [classes, picks] :
       {std::pair{101, 20}, {101, 101}, {101, 100}, {101, 0}, {101, 1}, {3, 2}, {1, 1}}) {
    for (int step = 1; step <= 20; ++step) {
      const std::vector<int64_t> alone = picked_on(1, classes, picks, step);
      EXPECT_EQ(std::set(alone.begin(), alone.end()).size(), picks);
      for (const int ranks : {2, 3, 7}) EXPECT_EQ(picked_on(ranks, classes, picks, step), alone);
    }
  }
}

TEST(ClassSampling, GivesEveryClassTheSameChance) {
  std::vector<int> hits(10);
  for (int step = 1; step <= 3000; ++step) {
    for (const int64_t id : picked_on(1, 10, 3, step)) ++hits[id];
  }
  EXPECT_THAT(hits, testing::Each(testing::AllOf(testing::Gt(800), testing::Lt(1000))));
}

template <class State>
struct Stored {
  Stored(int64_t rows, int64_t width)
      : weights(DeviceVector<State>::filled(rows, width)),
        momentum(DeviceVector<State>::filled(rows, width)),
        since(Integers::filled(rows)),
        centres{weights, momentum, {}, since, table} {}
  DeviceVector<State> weights;
  DeviceVector<State> momentum;
  Integers since;
  Floats table{{1, 0, 0, 1, 0.5F, -1, 0, 2}, 4};
  Centres centres;
};

TEST(Centres, StartNearlyNormalAsAFunctionOfTheClass) {
  Stored<float> all(400, 250);
  initialise_centres(all.centres, 250, Random(1, "centres"));
  const std::vector<float> weights = all.weights.read();
  double moments[3] = {};
  for (const float value : weights) {
    moments[0] += value / 1e5;
    moments[1] += value * value / 1e5;
    moments[2] += std::pow(value, 4) / 1e5;
  }
  EXPECT_NEAR(moments[0], 0, 1e-4);
  EXPECT_NEAR(std::sqrt(moments[1]), 0.01, 1e-4);
  EXPECT_NEAR(moments[2] / (moments[1] * moments[1]), 3, 0.25);
  Stored<float> last(1, 250);
  last.centres.first_row = 399;
  initialise_centres(last.centres, 250, Random(1, "centres"));
  EXPECT_EQ(last.weights.read(), std::vector(weights.end() - 250, weights.end()));
}

TEST(Centres, AreGatheredUpToDateAndAtUnitLength) {
  Stored<float> stored(2, 2);
  stored.weights.write({3, 4, 8, 2});
  stored.momentum.write({9, 9, 4, -1});
  stored.since.write({0, 1});
  const Floats out = Floats::filled(3, 2, NAN);
  gather_centres(stored.centres, Integers({1, -1, 0}), out);
  EXPECT_THAT(out.read(), testing::Pointwise(testing::FloatEq(), std::vector<float>{0, 1, 0, 0, 0.6F, 0.8F}));
  catch_up_centres(stored.centres, {});
  EXPECT_THAT(stored.weights.read(), testing::ElementsAre(3, 4, 0, 2));
  EXPECT_THAT(stored.momentum.read(), testing::ElementsAre(9, 9, 8, -2));
  EXPECT_THAT(stored.since.read(), testing::ElementsAre(0, 0));
}

TEST(Centres, StepsBelowTheResolutionOfBFloat16CountOnAverage) {
  Stored<BFloat16> stored(1, 4096);
  stored.centres.normalised = false;
  stored.weights.write(std::vector(4096, narrow<BFloat16>(1)));
  const Floats gradient = Floats::filled(1, 4096, 1);
  const Integers first_row = Integers::filled(1);
  for (int step = 1; step <= 100; ++step) {
    const auto values = test::struct_on_device(StepValues{.lr = 2e-4});
    update_centres(
        stored.centres, first_row, gradient,
        test::struct_on_device(CentreUpdate{.values = values.get(), .rounding = Random(1, "rounding", step)}).get());
  }
  double mean = 0;
  for (const BFloat16 weight : stored.weights.read()) mean += widen(weight) / 4096.0;
  EXPECT_NEAR(mean, 0.98, 5e-4);
}

TEST(Softmax, TilesGiveTheSumOverAllClassesButTheTarget) {
  constexpr int kTile = 70;
  constexpr int kClasses = 130;
  const auto softmax = test::struct_on_device(Softmax{.scale = 64, .filter = 0.8F, .slots_used = kClasses});
  const std::vector<int32_t> targets{75, kTargetElsewhere};
  std::vector<float> start(2 * kPartialColumns);
  start[kRunningMax] = start[kPartialColumns + kRunningMax] = -1e30F;
  const Integers targets_on_device(targets);
  const Floats partials_on_device(start, kPartialColumns);
  const Samples samples{targets_on_device, partials_on_device};
  std::vector<double> wanted(2);
  for (const Range slots : chunks({0, kClasses}, kTile)) {
    std::vector<float> cosines(2 * kTile);
    for (int i = 0; i < 2 * kTile; ++i) cosines[i] = Random(1, "cosines", slots.begin).uniform(i, -1, 1);
    const Floats tile_on_device(cosines, kTile);
    const Floats maxima_on_device = Floats::filled(2);
    exponentiate_tile(softmax.get(), /*filters=*/true, samples, {slots.begin, slots.begin + kTile}, tile_on_device,
                      tile_on_device, maxima_on_device);
    const std::vector<float> tile = tile_on_device.read();
    const std::vector<float> maxima = maxima_on_device.read();
    for (int i = 0; i < 2 * kTile; ++i) {
      const int64_t slot = slots.begin + i % kTile;
      const bool counts = slot < kClasses && slot != targets[i / kTile];
      if (counts) wanted[i / kTile] += std::exp(cosines[i] > 0.8F ? 0 : 64.0 * cosines[i]);
      const double entry = counts && cosines[i] <= 0.8F ? std::exp(64.0 * cosines[i] - maxima[i / kTile]) : 0;
      EXPECT_NEAR(tile[i], entry, 1e-5 * entry + 1e-25) << slot;
    }
  }
  const std::vector<float> partials = partials_on_device.read();
  for (int row = 0; row < 2; ++row) {
    const float* partial = &partials[row * kPartialColumns];
    EXPECT_NEAR(std::log(partial[kRunningSum]) + partial[kRunningMax], std::log(wanted[row]), 1e-5);
  }
}

TEST(Softmax, OneSampleAndTwoClassesByHand) {
  const auto softmax = test::struct_on_device(Softmax{.margin = {.m = 0.5F}, .scale = 2, .slots_used = 2});
  const auto row_of = [](int64_t columns) { return Floats::filled(1, columns); };
  const Floats embedding({5, 0}, 2);
  const Floats own_centre({1, 0}, 2);
  const Floats tile({1, 0}, 2);  // the other centre is (0, 1)
  const Integers targets = Integers::filled(1);
  const Floats no_sum = row_of(2), partials = row_of(kPartialColumns), totals = row_of(kTotalColumns), unit = row_of(2),
               compact = row_of(2), weighted = row_of(2), gradient = row_of(2), maxima = row_of(1), largest = row_of(1),
               summed = row_of(kSummedColumns);
  const Samples samples{targets, partials, totals, unit, own_centre, weighted};
  begin_softmax(softmax.get(), samples, embedding, no_sum, compact);
  exponentiate_tile(softmax.get(), /*filters=*/false, samples, {0, 2}, tile, tile, maxima);
  accumulate(samples.partials, tile, samples.weighted_centres);
  local_largest_logits(samples, largest);
  local_sums(samples, largest, summed);
  const auto step = test::struct_on_device(StepValues{});
  finish_softmax(softmax.get(), samples, largest, summed, no_sum, step.get(), 1, gradient);
  weigh_tile(softmax.get(), samples, {0, 2}, maxima, 1, tile);
  const float other = 1 / (1 + std::exp(1.0F));
  EXPECT_NEAR(totals.read()[kLoss], -std::log(1 - other), 1e-6);
  EXPECT_THAT(gradient.read(), testing::Pointwise(testing::FloatNear(1e-6F), std::vector<float>{0, 2 * other / 5}));
  EXPECT_THAT(tile.read(), testing::Pointwise(testing::FloatNear(1e-6F), std::vector<float>{-other, other}));
}

}  // namespace
}  // namespace throng::kernels
