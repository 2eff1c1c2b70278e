#include <cmath>
#include <nlohmann/json.hpp>

#include "core/random.hpp"
#include "device/array.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "tower/native/native_spec.hpp"
#include "weights/model_file.hpp"

namespace throng::test {
namespace {

/// The numbers from which the golden inputs and weights are made.
double golden_uniform(uint64_t entry, uint64_t element) {
  return static_cast<double>(split_mix((entry << 32) + element) >> 40) * 0x1p-23 - 1;
}

Model golden_model(const Network& network) {
  Model model{std::make_shared<NativeSpec>(network)};
  for (const Entry& entry : network.entries) {
    std::vector<float>& values =
        model.weights.values.emplace_back(entry.role == Entry::Role::kCounter ? 0 : entry.size());
    const bool is_scale = entry.name.ends_with("weight") || entry.name.ends_with("running_var");
    const bool is_matrix = entry.shape.size() > 1;
    const double spread = is_matrix ? std::sqrt(3.0 * entry.rows() / entry.size()) : (is_scale ? 0.3 : 0.1);
    const double middle = !is_matrix && is_scale ? 0.7 : 0;
    float* out = values.data();
    for (size_t i = 0, end = values.size(), k = model.weights.values.size(); i < end; ++i) {
      out[i] = static_cast<float>(middle + spread * golden_uniform(k, i));
    }
  }
  return model;
}

/// The RGB pixels from which the network makes the golden input.
std::vector<float> golden_pixels(const Network& network, int64_t images) {
  const int64_t area = network.framing.size.pixels();
  std::vector<float> pixels(images * area * 3);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const int64_t channel = i / area % 3;
    const double share = golden_uniform(0, i) * network.deviation.at(channel) + network.mean.at(channel);
    pixels[(i / area / 3 * area + i % area) * 3 + (network.settings.bgr ? 2 - channel : channel)] = 255 * share;
  }
  return pixels;
}

class GoldenNetwork : public testing::TestWithParam<const char*> {};

TEST_P(GoldenNetwork, HasTheOriginalsEntriesAndOutput) {
  const nlohmann::json golden = nlohmann::json::parse(read_file("tests/golden/backbones.json", "golden"))[GetParam()];
  BackboneSettings settings = architecture_defaults(GetParam());
  settings.embedding = std::ssize(golden["output"][0]);
  const Network network = describe_network(settings, {ImageSize::square(golden["input"][2])});
  nlohmann::json entries;
  for (const Entry& entry : network.entries) entries.push_back(nlohmann::json::array({entry.name, entry.shape}));
  ASSERT_EQ(entries, golden["state"]);
  EXPECT_EQ(count_parameters(network.entries), golden["parameters"]);

  const int64_t images = golden["input"][0];
  const Array pixels = to_device(device(), golden_pixels(network, images), network.framing.size.bytes());
  const Array output(device(), DType::kFloat32, images, settings.embedding);
  load_model(golden_model(network), Precision::kFloat32, device())->embed({{{kPixels, pixels}}}, output);
  const std::vector<float> found = to_vector<float>(output);
  for (int64_t i = 0; i < output.size(); ++i) {
    ASSERT_NEAR(found[i], golden["output"][i / output.columns][i % output.columns].get<double>(), 1e-4) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Backbone, GoldenNetwork,
                         testing::Values("iresnet18", "adaface_ir18", "mobilefacenet", "vit_t", "resnet18"));

TEST(Backbone, TheDeepNetworksHaveThePublishedParameterCounts) {
  EXPECT_EQ(count_parameters(describe_network(architecture_defaults("iresnet100"), {}).entries), 65'156'160);
  EXPECT_EQ(count_parameters(describe_network(architecture_defaults("adaface_ir100"), {}).entries), 65'150'912);
}

TEST(Backbone, RecomputingTradesMemoryForOperations) {
  const auto cost_of = [](const Deck& deck) { return tower_spec(deck)->cost(deck, Space::kHost); };
  const TowerCost kept = cost_of(deck_with({"backbone.arch=iresnet50"}));
  const TowerCost again = cost_of(deck_with({"backbone.arch=iresnet50", "backbone.recompute=true"}));
  EXPECT_LT(again.activation_bytes, kept.activation_bytes / 2);
  EXPECT_NEAR(again.flops_per_sample / kept.flops_per_sample, 4.0 / 3, 0.02);
}

}  // namespace
}  // namespace throng::test
