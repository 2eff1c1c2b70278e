#include <cmath>
#include <nlohmann/json.hpp>

#include "comm/mpi_collectives.hpp"
#include "core/random.hpp"
#include "device/array.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "tower/model.hpp"
#include "tower/native/cost.hpp"
#include "tower/replica.hpp"

namespace throng::test {
namespace {

/// The numbers from which the golden inputs and weights are made.
double golden_uniform(uint64_t entry, uint64_t element) {
  return static_cast<double>(split_mix((entry << 32) + element) >> 40) * 0x1p-23 - 1;
}

Model golden_model(const Network& network) {
  Model model{network};
  for (const Entry& entry : network.entries) {
    std::vector<float>& values = model.values.emplace_back(entry.role == Entry::Role::kCounter ? 0 : entry.size());
    const bool is_scale = entry.name.ends_with("weight") || entry.name.ends_with("running_var");
    const bool is_matrix = entry.shape.size() > 1;
    const double spread = is_matrix ? std::sqrt(3.0 * entry.rows() / entry.size()) : (is_scale ? 0.3 : 0.1);
    const double middle = !is_matrix && is_scale ? 0.7 : 0;
    float* out = values.data();
    for (size_t i = 0, end = values.size(), k = model.values.size(); i < end; ++i) {
      out[i] = static_cast<float>(middle + spread * golden_uniform(k, i));
    }
  }
  return model;
}

/// The RGB pixels from which the network makes the golden input.
std::vector<float> golden_pixels(const Network& network, int64_t images) {
  const int64_t area = network.input_size * network.input_size;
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
  const Network network = describe_network(settings, golden["input"][2]);
  nlohmann::json entries;
  for (const Entry& entry : network.entries) entries.push_back(nlohmann::json::array({entry.name, entry.shape}));
  ASSERT_EQ(entries, golden["state"]);
  EXPECT_EQ(network.parameters(), golden["parameters"]);

  const int64_t images = golden["input"][0];
  const Array pixels = to_device(device(), golden_pixels(network, images), 3 * network.input_size * network.input_size);
  const Array output(device(), DType::kFloat32, images, settings.embedding);
  make_embedder(golden_model(network), Precision::kFloat32, device())->embed(pixels, output);
  const std::vector<float> found = to_vector<float>(output);
  for (int64_t i = 0; i < output.size(); ++i) {
    ASSERT_NEAR(found[i], golden["output"][i / output.columns][i % output.columns].get<double>(), 1e-4) << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Backbone, GoldenNetwork,
                         testing::Values("iresnet18", "adaface_ir18", "mobilefacenet", "vit_t", "resnet18"));

TEST(Backbone, TheDeepNetworksHaveThePublishedParameterCounts) {
  EXPECT_EQ(describe_network(architecture_defaults("iresnet100"), 112).parameters(), 65'156'160);
  EXPECT_EQ(describe_network(architecture_defaults("adaface_ir100"), 112).parameters(), 65'150'912);
}

Deck small_deck(const std::string& arch, const std::vector<std::string>& keys) {
  std::vector<std::string> all{"backbone.arch=" + arch, "data.size=27",   "backbone.embedding=16",
                               "train.batch=8",         "optimizer.lr=1", "optimizer.weight_decay=0"};
  all.emplace_back(arch == "vit" ? "backbone.widths=[32]" : "backbone.widths=[5,24,72]");
  all.emplace_back(arch == "vit" ? "backbone.depths=[3]" : "backbone.depths=[1,2,1]");
  all.insert(all.end(), keys.begin(), keys.end());
  return deck_with(all);
}

/// How one step moves every weight and running statistic.
std::vector<float> movement(const Deck& deck) {
  const Random random(1, "inputs");
  std::vector<uint8_t> pixels(8 * 27 * 27 * 3);
  for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = random.below(i, 32 + 32 * (i / (27 * 27 * 3)));
  std::vector<float> gradient(8 * 16);
  for (int64_t i = 0; i < std::ssize(gradient); ++i) gradient[i] = random.normal(i);

  const std::unique_ptr<Collectives> ranks = make_mpi_collectives(world());
  Replica replica(deck, device(), *ranks);
  const Model before = replica.model();
  replica.begin_step(1);
  replica.forward(0, to_device(device(), pixels, 27 * 27 * 3), Array(device(), DType::kFloat32, 8, 16));
  replica.backward(0, to_device(device(), gradient, 16), /*last=*/true);
  replica.reduce_gradients(Array(device(), DType::kFloat32, 1));
  replica.update(1, 1);
  const Model after = replica.model();
  std::vector<float> moved;
  for (size_t entry = 0; entry < after.values.size(); ++entry) {
    std::ranges::transform(after.values[entry], before.values[entry], std::back_inserter(moved), std::minus<>());
  }
  return moved;
}

double relative_distance(const std::vector<float>& found, const std::vector<float>& expected) {
  double apart = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    apart += std::pow(found.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(apart / size);
}

class FastPaths : public testing::TestWithParam<const char*> {};

TEST_P(FastPaths, FollowTheStockOperators) {
  const std::vector<float> stock = movement(small_deck(GetParam(), {"backbone.operators=stock"}));
  const std::vector<float> fused = movement(small_deck(GetParam(), {}));
  // Now and then a rounding carries one activation across its kink, whereas a fault shows from every start.
  double closest = relative_distance(fused, stock);
  for (const char* seed : {"seed=2", "seed=3", "seed=4"}) {
    closest =
        std::min(closest, relative_distance(movement(small_deck(GetParam(), {seed})),
                                            movement(small_deck(GetParam(), {seed, "backbone.operators=stock"}))));
  }
  EXPECT_LT(closest, 1e-4);
  EXPECT_EQ(movement(small_deck(GetParam(), {"backbone.recompute=true"})), fused);
  // Rounding flips some activations' signs, which moves a gradient far more than the rounding itself does.
  for (const char* products : {"backbone.products=widened", "backbone.products=native"}) {
    EXPECT_LT(relative_distance(movement(small_deck(GetParam(), {"train.precision=bf16", products})), stock), 0.25);
  }
}

INSTANTIATE_TEST_SUITE_P(Backbone, FastPaths, testing::Values("iresnet", "adaface_ir", "vit"));

TEST(Backbone, RecomputingTradesMemoryForOperations) {
  const BackboneCost kept = backbone_cost(deck_with({"backbone.arch=iresnet50"}), Space::kHost);
  const BackboneCost again =
      backbone_cost(deck_with({"backbone.arch=iresnet50", "backbone.recompute=true"}), Space::kHost);
  EXPECT_LT(again.activation_bytes, kept.activation_bytes / 2);
  EXPECT_NEAR(again.flops_per_image / kept.flops_per_image, 4.0 / 3, 0.02);
}

}  // namespace
}  // namespace throng::test
