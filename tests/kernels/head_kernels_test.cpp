#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <set>

#include "kernels/head/centres.hpp"
#include "kernels/head/class_sampling.hpp"
#include "kernels/head/softmax.hpp"

namespace throng::kernels {
namespace {

std::vector<int64_t> picked_on(int ranks, int64_t classes, int64_t picks, int64_t step) {
  std::vector<int64_t> ids;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range mine = Partition(classes, ranks)[rank];
    const ClassPicks drawn(classes, picks, mine, Random(3, "classes", step));
    EXPECT_LE(drawn.count(), mine.size() * picks / classes + 2);
    const std::vector<int32_t> extras{77, 78};
    std::vector<int32_t> rows(drawn.count() + 2);
    list_sampled_rows(drawn, host_buffer(extras), 1, host_buffer(rows));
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
  Stored(int64_t rows, int64_t width) : weights(rows * width), momentum(rows * width), since(rows) {
    centres = {
        host_buffer(weights, width), host_buffer(momentum, width), {}, host_buffer(since), host_buffer(table, 4)};
  }
  std::vector<State> weights;
  std::vector<State> momentum;
  std::vector<int32_t> since;
  std::vector<float> table{1, 0, 0, 1, 0.5F, -1, 0, 2};
  Centres centres;
};

TEST(Centres, StartNearlyNormalAsAFunctionOfTheClass) {
  Stored<float> all(400, 250);
  initialise_centres(all.centres, 250, Random(1, "centres"));
  double moments[3] = {};
  for (const float value : all.weights) {
    moments[0] += value / 1e5;
    moments[1] += value * value / 1e5;
    moments[2] += std::pow(value, 4) / 1e5;
  }
  EXPECT_NEAR(moments[0], 0, 1e-4);
  EXPECT_NEAR(std::sqrt(moments[1]), 0.01, 1e-4);
  EXPECT_NEAR(moments[2] / (moments[1] * moments[1]), 3, 0.25);
  Stored<float> last(1, 250);
  last.centres.first_class = 399;
  initialise_centres(last.centres, 250, Random(1, "centres"));
  EXPECT_EQ(last.weights, std::vector(all.weights.end() - 250, all.weights.end()));
}

TEST(Centres, AreGatheredUpToDateAndAtUnitLength) {
  Stored<float> stored(2, 2);
  std::ranges::copy(std::vector<float>{3, 4, 8, 2}, stored.weights.begin());
  std::ranges::copy(std::vector<float>{9, 9, 4, -1}, stored.momentum.begin());
  stored.since[1] = 1;
  std::vector<float> out(6, NAN);
  gather_centres(stored.centres, host_buffer(std::vector<int32_t>{1, -1, 0}), host_buffer(out, 2));
  EXPECT_THAT(out, testing::Pointwise(testing::FloatEq(), std::vector<float>{0, 1, 0, 0, 0.6F, 0.8F}));
  catch_up_centres(stored.centres, {});
  EXPECT_THAT(stored.weights, testing::ElementsAre(3, 4, 0, 2));
  EXPECT_THAT(stored.momentum, testing::ElementsAre(9, 9, 8, -2));
  EXPECT_THAT(stored.since, testing::ElementsAre(0, 0));
}

TEST(Centres, StepsBelowTheResolutionOfBFloat16CountOnAverage) {
  Stored<BFloat16> stored(1, 4096);
  stored.centres.normalised = false;
  std::ranges::fill(stored.weights, narrow<BFloat16>(1));
  const std::vector<float> gradient(4096, 1);
  for (int step = 1; step <= 100; ++step) {
    const StepValues values{.lr = 2e-4};
    update_centres(stored.centres, host_buffer(std::vector<int32_t>{0}), host_buffer(gradient, 4096),
                   {.values = &values, .rounding = Random(1, "rounding", step)});
  }
  double mean = 0;
  for (const BFloat16 weight : stored.weights) mean += widen(weight) / 4096.0;
  EXPECT_NEAR(mean, 0.98, 5e-4);
}

TEST(Softmax, TilesGiveTheSumOverAllClassesButTheTarget) {
  constexpr int kTile = 70;
  constexpr int kClasses = 130;
  const Softmax softmax{.scale = 64, .filter = 0.8F};
  const std::vector<int32_t> targets{75, kTargetElsewhere};
  std::vector<float> partials(2 * kPartialColumns);
  partials[kRunningMax] = partials[kPartialColumns + kRunningMax] = -1e30F;
  const Samples samples{host_buffer(targets), host_buffer(partials, kPartialColumns)};
  std::vector<double> wanted(2);
  for (const Range slots : chunks({0, kClasses}, kTile)) {
    std::vector<float> cosines(2 * kTile);
    for (int i = 0; i < 2 * kTile; ++i) cosines[i] = Random(1, "cosines", slots.begin).uniform(i, -1, 1);
    std::vector<float> tile = cosines;
    std::vector<float> maxima(2);
    exponentiate_tile(softmax, samples, slots, host_buffer(tile, kTile), host_buffer(tile, kTile), host_buffer(maxima));
    for (int i = 0; i < 2 * kTile; ++i) {
      const int64_t slot = slots.begin + i % kTile;
      const bool counts = slot < kClasses && slot != targets[i / kTile];
      if (counts) wanted[i / kTile] += std::exp(cosines[i] > 0.8F ? 0 : 64.0 * cosines[i]);
      const double entry = counts && cosines[i] <= 0.8F ? std::exp(64.0 * cosines[i] - maxima[i / kTile]) : 0;
      EXPECT_NEAR(tile[i], entry, 1e-5 * entry + 1e-25) << slot;
    }
  }
  for (int row = 0; row < 2; ++row) {
    const float* partial = &partials[row * kPartialColumns];
    EXPECT_NEAR(std::log(partial[kRunningSum]) + partial[kRunningMax], std::log(wanted[row]), 1e-5);
  }
}

TEST(Softmax, OneSampleAndTwoClassesByHand) {
  const Softmax softmax{.margin = {.m = 0.5F}, .scale = 2};
  const std::vector<float> embedding{5, 0};
  const std::vector<float> own_centre{1, 0};
  const std::vector<float> no_sum(2);
  const std::vector<int32_t> targets{0};
  std::vector<float> partials(kPartialColumns), totals(kTotalColumns), unit(2), compact(2), weighted(2), gradient(2),
      maxima(1);
  std::vector<float> tile{1, 0};  // the other centre is (0, 1)
  const Samples samples{host_buffer(targets),
                        host_buffer(partials, kPartialColumns),
                        host_buffer(totals, kTotalColumns),
                        host_buffer(unit, 2),
                        host_buffer(own_centre, 2),
                        host_buffer(weighted, 2)};
  begin_softmax(softmax, samples, host_buffer(embedding, 2), host_buffer(no_sum, 2), host_buffer(compact, 2));
  exponentiate_tile(softmax, samples, {0, 2}, host_buffer(tile, 2), host_buffer(tile, 2), host_buffer(maxima));
  accumulate(samples.partials, host_buffer(tile, 2), samples.weighted_centres);
  std::vector<float> largest(1), summed(kSummedColumns);
  local_largest_logits(samples, host_buffer(largest));
  local_sums(samples, host_buffer(largest), host_buffer(summed, kSummedColumns));
  const StepValues step;
  finish_softmax(softmax, samples, host_buffer(largest), host_buffer(summed, kSummedColumns), host_buffer(no_sum, 2),
                 &step, 1, host_buffer(gradient, 2));
  weigh_tile(softmax, samples, {0, 2}, host_buffer(maxima), 1, host_buffer(tile, 2));
  const float other = 1 / (1 + std::exp(1.0F));
  EXPECT_NEAR(totals[kLoss], -std::log(1 - other), 1e-6);
  EXPECT_THAT(gradient, testing::Pointwise(testing::FloatNear(1e-6F), std::vector<float>{0, 2 * other / 5}));
  EXPECT_THAT(tile, testing::Pointwise(testing::FloatNear(1e-6F), std::vector<float>{-other, other}));
}

}  // namespace
}  // namespace throng::kernels
