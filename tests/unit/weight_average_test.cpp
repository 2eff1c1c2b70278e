#include "optim/weight_average.hpp"

#include <stdexcept>

#include "support/fixture.hpp"

namespace throng::test {
namespace {

using testing::Each;

TEST(WeightAverage, StandsInForTheParametersAndGivesThemBackWhenTheWorkThrows) {
  Parameters parameters({{.name = "weight", .shape = {3, 100}}, {"mean", {3}, Entry::Role::kStatistic}},
                        DType::kBFloat16, device(), Parameters::Use::kTraining);
  const auto expect_all = [&](float value) {
    for (const Buffer& array : {parameters.weights, parameters.narrowed, parameters.statistics}) {
      EXPECT_THAT(to_vector<float>(array), Each(value));
    }
  };
  WeightAverage average(0.75, parameters, device());
  for (const double value : {4, 8}) {
    fill(parameters.weights, value);
    fill(parameters.statistics, value);
    parameters.refresh_narrowed();
    average.begin();
    average.update();
  }
  const auto failing_work = [&] {
    expect_all(5);
    throw std::runtime_error("the work failed");
  };
  EXPECT_THROW(average.stand_in_during(failing_work), std::runtime_error);
  expect_all(8);
  EXPECT_THAT(to_vector<float>(average.weights), Each(5));
}

}  // namespace
}  // namespace throng::test
