// Every way to run a network, against LibTorch's operators in fp32.
//
// A rounding that carries one activation across a ReLU's kink changes a gradient far more than the rounding itself
// does. These tests leave no room for that, so that their tolerances can be a few roundings wide.
#include <map>
#include <string>

#include "support/decks.hpp"
#include "support/network_trial.hpp"
#include "tower/native/builder.hpp"

namespace throng::test {
namespace {

constexpr Method kStock{.fused = false};
constexpr Method kFused{};

/// By name: the output, each trained entry's gradient, and each batch statistic.
using Results = std::map<std::string, std::vector<float>>;

Results results_of(const Network& network, NetworkTrial& trial) {
  Results results{{"output", trial.forward()}};
  trial.backward(sixteenths(std::ssize(results["output"]), Random(1, "gradient")));
  for (int index = 0; index < std::ssize(network.entries); ++index) {
    const Entry& entry = network.entries[index];
    if (entry.role == Entry::Role::kTrained || entry.role == Entry::Role::kStatistic) {
      results[entry.name] = trial.total(index);
    }
  }
  return results;
}

/// A few layers, which follow a convolution whose output is exact in every type. So every method meets the same side of
/// each kink. That convolution's gradient shows the gradient of the layers' input.
struct Layers {
  const char* name;
  int (*add)(NetworkBuilder& net, int x);
  int64_t side = 15;
  int64_t images = 5;

  Network network() const {
    NetworkBuilder net({}, ImageSize::square(side), {}, {});
    const int x = add(net, net.convolution(NetworkBuilder::kImage, "first", 24, {3}));
    net.in_fp32(net.linear(net.flatten(x), "last", 8, Bias::kWithout));
    return net.finish();
  }

  Results run(const Method& method) const {
    const Network described = network();
    NetworkTrial trial(described, method, images);
    for (int index = 0; index < std::ssize(described.entries); ++index) {
      const Entry& entry = described.entries[index];
      if (entry.role != Entry::Role::kTrained) continue;
      std::vector<float> values = sixteenths(entry.size(), Random(1, "weights", index));
      for (float& value : values) value += entry.of_norm && entry.name.ends_with("weight") ? 1 : 0;
      trial.set(index, values);
    }
    Results results = results_of(described, trial);
    results["evaluated"] = trial.evaluate();
    return results;
  }
};

const Layers kWinograd{"Winograd", [](NetworkBuilder& net, int x) { return net.convolution(x, "conv", 17, {3}); }};
const Layers kManyImages{"ImagesInGroups",
                         [](NetworkBuilder& net, int x) { return net.convolution(x, "conv", 4, {3, 2}, Bias::kWith); },
                         67, 19};

const Layers kPatches{"Patches",
                      [](NetworkBuilder& net, int x) {
                        return net.convolution(net.convolution(x, "wider", 131, {1}), "conv", 7, {3, 2});
                      },
                      9};

const Layers kLayers[]{
    {"NormAndPRelu", [](NetworkBuilder& net, int x) { return net.prelu(net.batch_norm(x, "norm"), "prelu"); }},
    {"NormAndRelu", [](NetworkBuilder& net, int x) { return net.relu(net.batch_norm(x, "norm")); }},
    {"NormAndSum", [](NetworkBuilder& net, int x) { return net.add(net.batch_norm(x, "norm"), x); }},
    {"PlainNorm", [](NetworkBuilder& net, int x) { return net.batch_norm(x, "norm", Affine::kWithout); }},
    {"StridedProjection", [](NetworkBuilder& net, int x) { return net.convolution(x, "conv", 9, {1, 2}); }},
    {"Pools", [](NetworkBuilder& net, int x) { return net.average_pool(net.max_pool(net.relu6(x), {3, 2})); }},
    {"Depthwise", [](NetworkBuilder& net, int x) { return net.convolution(x, "conv", 24, {3, 2, 24}); }},
    // The first ReLU shares its gradient and its input, so it may overwrite neither. The layers after the sum may.
    {"InPlace", [](NetworkBuilder& net, int x) { return net.relu6(net.dropout(net.add(net.relu(x), x), 0.5)); }},
    // The dropout's output is its input in evaluation, which the sum still needs after the norm.
    {"SharedMemory",
     [](NetworkBuilder& net, int x) { return net.add(net.relu(net.batch_norm(net.dropout(x, 0.5), "norm")), x); }},
    {"Attention",
     [](NetworkBuilder& net, int x) {
       x = net.in_fp32(net.tokens(x, "positions"));
       return net.attention(net.linear(net.layer_norm(x, "norm"), "qkv", 48, Bias::kWithout), 2);
     },
     5},
    kWinograd,
    kManyImages,
    kPatches,
};

void expect_near(const Results& found, const Results& expected, double tolerance) {
  for (const auto& [name, values] : expected) EXPECT_LT(relative_distance(found.at(name), values), tolerance) << name;
}

class FewLayers : public testing::TestWithParam<Layers> {};

TEST_P(FewLayers, EveryMethodIsWithinAFewRoundingsOfTheStockOperators) {
  const Results stock = GetParam().run(kStock);
  expect_near(GetParam().run(kFused), stock, 1e-5);
  constexpr DType kBFloat16 = DType::kBFloat16;
  for (const Method& method : {Method{.activations = kBFloat16}, Method{.activations = kBFloat16, .fused = false},
                               Method{.activations = kBFloat16, .products = kBFloat16}}) {
    SCOPED_TRACE(testing::Message() << "bf16; fused " << method.fused << ", native " << (method.products == kBFloat16));
    expect_near(GetParam().run(method), stock, 0.01);
  }
  expect_near(GetParam().run({.activations = DType::kFloat16}), stock, 0.01 / 8);
}

INSTANTIATE_TEST_SUITE_P(Methods, FewLayers, testing::ValuesIn(kLayers),
                         [](const auto& each) { return each.param.name; });

TEST(Methods, TheLayersNamedForWinogradTakeThatPath) {
  SKIP_UNLESS_ON_CPU("only a CPU has Winograd's convolution");
  // The two methods can differ in nothing but the convolution, whose plain sums are exact.
  EXPECT_NE(kWinograd.run(kFused).at("conv.weight"), kWinograd.run(kStock).at("conv.weight"));
}

TEST(Methods, TheLayersNamedForGroupsOfImagesTakeThatPath) {
  const Network network = kManyImages.network();
  const Method widened = on_the_device({.activations = DType::kBFloat16});
  EXPECT_EQ(image_groups(widened, network.layers[2], network.layers[1].shape, kManyImages.images).parts(), 2);
}

TEST(Methods, TheLayersNamedForPatchesTakeThatPath) {
  const Network network = kPatches.network();
  const Method native{.activations = DType::kBFloat16, .products = DType::kBFloat16};
  EXPECT_TRUE(multiplies_patches(native, network.layers[3], network.layers[2].shape));
}

class WholeNetwork : public testing::TestWithParam<const char*> {
 protected:
  /// All results in one vector, since a bias before a BatchNorm has a gradient of nothing but rounding errors.
  static std::vector<float> run(const Method& method) {
    const std::string arch = GetParam();
    const Deck deck = deck_with({"backbone.arch=" + arch, "data.size=[36,19]", "backbone.embedding=16",
                                 arch == "vit" ? "backbone.widths=[32]" : "backbone.widths=[5,24,72]",
                                 arch == "vit" ? "backbone.depths=[3]" : "backbone.depths=[1,2,1]"});
    const Network network = describe_network(deck.backbone, deck.data.framing);
    NetworkTrial trial(network, method, 8);
    for (const Layer& layer : network.layers) {  // a slope of 1 leaves no kink
      if (layer.kind == LayerKind::kPRelu) trial.set(layer.weight, std::vector<float>(layer.shape.channels, 1));
    }
    std::vector<float> all;
    for (const auto& [name, values] : results_of(network, trial)) all.insert(all.end(), values.begin(), values.end());
    return all;
  }
};

TEST_P(WholeNetwork, FusingFollowsTheStockOperators) { EXPECT_LT(relative_distance(run(kFused), run(kStock)), 2e-5); }

TEST_P(WholeNetwork, RecomputingChangesNoBit) {
  for (Method method : {kFused, kStock, Method{.activations = DType::kBFloat16}}) {
    const std::vector<float> kept = run(method);
    method.recompute = true;
    if (on_real_gpu()) {  // where cuDNN's gradients differ by rounding from call to call
      EXPECT_LT(relative_distance(run(method), kept), method.activations == DType::kFloat32 ? 2e-5 : 0.01);
    } else {
      EXPECT_EQ(run(method), kept);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Methods, WholeNetwork, testing::Values("iresnet", "adaface_ir", "vit"));

}  // namespace
}  // namespace throng::test
