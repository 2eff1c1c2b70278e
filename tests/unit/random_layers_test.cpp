// Dropout, drop path and token masking: what they drop, and their gradients against central differences.
#include <algorithm>
#include <numeric>

#include "support/network_trial.hpp"
#include "tower/native/builder.hpp"

namespace throng::test {
namespace {

constexpr int64_t kImages = 64;
constexpr int64_t kSide = 4;
constexpr int64_t kChannels = 6;
constexpr double kRate = 0.25;

using AddLayers = int (*)(NetworkBuilder& net, int tokens);

Network network_with(AddLayers add) {
  BackboneSettings settings;
  settings.mask_ratio = kRate;
  NetworkBuilder net(settings, ImageSize::square(kSide), {}, {});
  net.flatten(add(net, net.tokens(net.convolution(NetworkBuilder::kImage, "first", kChannels, {1}), "positions")));
  return net.finish();
}

int linear(NetworkBuilder& net, int x, const char* name) { return net.linear(x, name, kChannels, Bias::kWith); }

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Under fixed masks the loss is linear in each single weight, so a central difference is exact at any step.
void expect_central_differences(AddLayers add) {
  const Network network = network_with(add);
  const std::vector<float> of_output = sixteenths(kImages * network.dimensions(), Random(1, "gradient"));
  for (const bool recompute : {false, true}) {
    NetworkTrial trial(network, {.recompute = recompute}, kImages);
    ASSERT_NE(trial.evaluate(), trial.forward());
    trial.backward(of_output);
    for (int entry = 0; entry < std::ssize(network.entries); ++entry) {
      const auto loss_after = [&, start = trial.values(entry)](int64_t index, float step) {
        std::vector<float> moved = start;
        moved[index] += step;
        trial.set(entry, moved);
        const double loss = dot(trial.forward(), of_output);
        trial.set(entry, start);
        return loss;
      };
      std::vector<double> differences(network.entries[entry].size());
      for (int64_t i = 0; i < std::ssize(differences); ++i) differences[i] = (loss_after(i, 1) - loss_after(i, -1)) / 2;
      EXPECT_LT(relative_distance(trial.total(entry), differences), 1e-5) << network.entries[entry].name;
    }
  }
}

TEST(RandomLayers, DropoutsGradientFollowsCentralDifferences) {
  expect_central_differences(
      [](NetworkBuilder& net, int x) { return net.dropout(linear(net, net.dropout(x, kRate), "between"), 2 * kRate); });
}

TEST(RandomLayers, DropPathsGradientFollowsCentralDifferences) {
  expect_central_differences([](NetworkBuilder& net, int x) {
    x = net.add(net.drop_path(linear(net, x, "branch1"), kRate), x);
    return net.add(net.drop_path(linear(net, x, "branch2"), 2 * kRate), x);
  });
}

TEST(RandomLayers, MaskingsGradientFollowsCentralDifferences) {
  expect_central_differences([](NetworkBuilder& net, int x) {
    return net.restore_tokens(linear(net, net.mask_tokens(x, kRate), "between"), "mask_token");
  });
}

/// Returns the fraction of the output's runs of `length` values that training sets to zero. It must multiply all other
/// values by `gain`.
double dropped_fraction(AddLayers add, int64_t length, double gain) {
  const Network network = network_with(add);
  NetworkTrial trial(network, {}, kImages);
  if (network.entries.back().name == "mask_token") {
    trial.set(static_cast<int>(network.entries.size()) - 1, std::vector<float>(kChannels));
  }
  const std::vector<float> whole = trial.evaluate();
  const std::vector<float> found = trial.forward();
  for (int64_t i = 0; i < std::ssize(found); ++i) {
    EXPECT_NEAR(found[i], found[i / length * length] == 0 ? 0 : whole[i] * gain, 1e-6) << i;
  }
  return static_cast<double>(std::ranges::count(found, 0)) / static_cast<double>(found.size());
}

TEST(RandomLayers, DropTheirRateAndScaleTheRest) {
  // The two margins are three standard deviations, of 6,144 values and of 64 images.
  const auto dropout = [](NetworkBuilder& net, int x) { return net.dropout(x, kRate); };
  EXPECT_NEAR(dropped_fraction(dropout, 1, 1 / (1 - kRate)), kRate, 0.017);
  const auto drop_path = [](NetworkBuilder& net, int x) { return net.drop_path(x, kRate); };
  EXPECT_NEAR(dropped_fraction(drop_path, kSide * kSide * kChannels, 1 / (1 - kRate)), kRate, 0.17);
  const auto mask = [](NetworkBuilder& net, int x) {
    return net.restore_tokens(net.mask_tokens(x, kRate), "mask_token");
  };
  EXPECT_EQ(dropped_fraction(mask, kChannels, 1), kRate);
}

}  // namespace
}  // namespace throng::test
