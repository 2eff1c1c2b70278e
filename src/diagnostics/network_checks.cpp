#include "diagnostics/network_checks.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/random.hpp"
#include "tower/native/executor.hpp"
#include "tower/native/reference.hpp"

namespace throng {
namespace {

/// The images are the second of a step's two micro-batches.
constexpr int64_t kImages = 12;
constexpr int64_t kMicroBatches = 2;

struct SmallNetwork {
  const char* name;
  const char* arch;
  std::vector<int64_t> widths;
  std::vector<int64_t> depths;
  ImageSize input_size;

  Network describe() const {
    BackboneSettings settings = architecture_defaults(arch);
    settings.widths = widths;
    settings.depths = depths;
    settings.embedding = 24;
    if (family_of(arch) == Family::kVit) settings.drop_path = settings.mask_ratio = 0.25;
    return describe_network(settings, {input_size});
  }
};

/// Between them they have every kind of layer, tall and wide maps, and channels that fill a GPU's wide loads and that
/// do not.
std::vector<SmallNetwork> small_networks() {
  return {{"IR", "iresnet", {16, 40}, {2, 1}, {16, 16}},
          {"AdaFace's IR", "adaface_ir", {12, 32}, {1, 1}, {16, 16}},
          {"MobileFaceNet", "mobilefacenet", {64}, {1}, {12, 8}},
          {"ResNet", "resnet", {16, 32}, {1, 1}, {32, 32}},
          {"bottleneck ResNet", "resnet_bottleneck", {24}, {2}, {16, 28}},
          {"ViT", "vit", {64}, {2}, ImageSize::square(4 * kVitPatch)}};
}

/// Unlike a network's initial values these have no zeros and no ones, behind which a missing term could hide.
std::vector<float> draw_values(const Entry& entry, const Random& random) {
  float middle = 0;
  float spread = 0.2F;
  if (entry.shape.size() > 1) {
    spread = static_cast<float>(std::sqrt(3.0 * static_cast<double>(entry.rows()) / static_cast<double>(entry.size())));
  } else if (entry.name.ends_with("weight") || entry.name.ends_with("running_var")) {
    middle = entry.of_norm ? 1 : 0.5F;  // the others are a PReLU's slopes
  }
  std::vector<float> values(entry.role == Entry::Role::kCounter ? 0 : entry.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = middle + random.uniform(i, -spread, spread);
  return values;
}

ReferenceInputs draw_inputs(const Network& network) {
  ReferenceInputs inputs{.images = kImages, .seed = 5, .step = 3, .first_image = kImages};
  for (const Entry& entry : network.entries) {
    inputs.weights.values.push_back(draw_values(entry, Random(1, entry.name)));
  }
  for (const Layer& layer : network.layers) {  // one channel meets a ReLU6's upper kink
    if (layer.kind == LayerKind::kRelu6) inputs.weights.values[network.layers[layer.input].bias].front() = 6;
  }
  const Random random(1, "selftest's images");
  inputs.pixels.resize(kImages * network.framing.size.bytes());
  for (int64_t i = 0; i < std::ssize(inputs.pixels); ++i) inputs.pixels[i] = random.below(i, 256);
  inputs.output_gradient.resize(kImages * network.dimensions());
  for (int64_t i = 0; i < std::ssize(inputs.output_gradient); ++i) inputs.output_gradient[i] = random.normal(-1 - i);
  move_off_kinks(network, inputs);
  return inputs;
}

PassResults pass_on_device(const Network& network, const ReferenceInputs& inputs, const Method& method,
                           const Device& device) {
  const std::unique_ptr<Tower> tower =
      make_executor(NativeSpec(network), method, device,
                    {.images_evaluated_together = kImages, .batch = kMicroBatches * kImages, .seed = inputs.seed});
  tower->parameters.load(inputs.weights);
  const Array pixels = to_device(device, inputs.pixels, std::ssize(inputs.pixels) / kImages);
  const Array gradient = to_device(device, inputs.output_gradient, network.dimensions());
  const Array embeddings(device, DType::kFloat32, kImages, network.dimensions());
  const StepInputs step(device, {.step = inputs.step});
  const int64_t micro = inputs.first_image / kImages;

  PassResults results;
  tower->embed({{{kPixels, pixels}}}, embeddings);
  results.evaluated = to_vector<double>(embeddings);
  tower->forward(step, micro, {{{kPixels, pixels}}}, embeddings);
  tower->backward(micro, gradient, [](int /*entry*/) {});
  results.embeddings = to_vector<double>(embeddings);
  for (int index = 0; index < std::ssize(network.entries); ++index) {
    const Entry& entry = network.entries[index];
    std::vector<double>& total = results.totals.emplace_back();
    if (entry.role != Entry::Role::kTrained && entry.role != Entry::Role::kStatistic) continue;
    const std::vector<float> values = to_vector<float>(tower->parameters.total(index));
    to_pytorch_order(host_buffer(values, entry.size() / entry.rows()), entry.pixels);
    // A micro-batch adds only its share of a statistic.
    for (const float value : values)
      total.push_back(entry.role == Entry::Role::kStatistic ? value * kMicroBatches : value);
  }
  return results;
}

/// Of relative errors, each over all values of one thing.
struct Bounds {
  const char* type;
  double forward;  ///< embeddings and statistics
  double gradients;
};

/// In 16 bits, rounding carries some activations across kinks, and the gradients err by the root of their share. A
/// ResNet's kinks are the sharpest. Each 16-bit bound is at least twice a CPU's largest error over eight sets of
/// weights.
Bounds bounds_of(const Network& network, Precision precision) {
  const bool sharp = is_resnet(network.settings);
  if (precision == Precision::kBFloat16) return {"bf16", 0.04, sharp ? 0.45 : 0.2};
  if (precision == Precision::kFloat16) return {"fp16", 0.005, sharp ? 0.15 : 0.05};
  return {"fp32", 1e-4, 1e-4};
}

/// A layer's two totals are compared as one vector, since a bias before a BatchNorm has no gradient but rounding
/// errors.
double error_of_pair(const PassResults& found, const PassResults& wanted, int first, int second) {
  const auto joined = [&](const PassResults& results) {
    std::vector<double> both = results.totals[first];
    if (second != kNone) both.insert(both.end(), results.totals[second].begin(), results.totals[second].end());
    return both;
  };
  return relative_error(joined(found), joined(wanted));
}

void compare(const Network& network, const PassResults& found, const PassResults& wanted, const Bounds& bounds,
             const char* method, Comparisons& comparisons) {
  const auto add = [&](const std::string& what, double error, double bound) {
    comparisons.add(fmt::format("{}, with {}", what, method), error, bound);
  };
  add("the embeddings in evaluation", relative_error(found.evaluated, wanted.evaluated), bounds.forward);
  add("the embeddings in training", relative_error(found.embeddings, wanted.embeddings), bounds.forward);
  for (const Layer& layer : network.layers) {
    if (layer.weight != kNone) {
      add("the gradients of the layer of " + network.entries[layer.weight].name,
          error_of_pair(found, wanted, layer.weight, layer.bias), bounds.gradients);
    }
    if (layer.mean != kNone) {
      add("the batch statistics of the layer of " + network.entries[layer.mean].name,
          error_of_pair(found, wanted, layer.mean, layer.variance), bounds.forward);
    }
  }
}

}  // namespace

std::vector<Finding> check_networks(const Device& device, bool with_bf16) {
  struct Way {
    const char* name;
    BackboneSettings settings;
  };
  const std::vector<Way> ways{{"the fused kernels", {.operators = Operators::kFused}},
                              {"the stock operators", {.operators = Operators::kStock}},
                              {"the fused kernels, recomputing", {.recompute = true, .operators = Operators::kFused}}};
  std::vector<Finding> findings;
  for (const SmallNetwork& small : small_networks()) {
    const Network network = small.describe();
    const ReferenceInputs inputs = draw_inputs(network);
    const PassResults wanted = reference_pass(network, inputs);
    for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16, Precision::kFloat16}) {
      if (precision == Precision::kBFloat16 && !with_bf16) continue;
      const Bounds bounds = bounds_of(network, precision);
      Comparisons comparisons(fmt::format("{}: {}", small.name, bounds.type));
      for (const Way& way : ways) {
        const Method method = choose_method(way.settings, precision, device.space);
        compare(network, pass_on_device(network, inputs, method, device), wanted, bounds, way.name, comparisons);
      }
      findings.push_back(comparisons.finding());
    }
  }
  return findings;
}

}  // namespace throng
