// The architectures, under the names that their original classes give their modules.
#include "tower/native/network.hpp"

#include <fmt/ranges.h>

#include "core/error.hpp"
#include "tower/common_rules.hpp"
#include "tower/native/builder.hpp"

namespace throng {
namespace {

constexpr WeightRule kPyTorch{};
constexpr WeightRule kKaiming{WeightRule::Kind::kKaiming};

struct Block {
  size_t stage;
  int64_t index;  ///< within the stage
  int64_t width;

  std::string layer_name() const { return fmt::format("layer{}.{}.", stage + 1, index); }
};

std::vector<Block> blocks(const BackboneSettings& settings) {
  std::vector<Block> all;
  for (size_t stage = 0; stage < settings.widths.size(); ++stage) {
    for (int64_t index = 0; index < settings.depths[stage]; ++index) {
      all.push_back({stage, index, settings.widths[stage]});
    }
  }
  return all;
}

/// A 1 x 1 convolution and a BatchNorm, as the modules "0" and "1" under `name`.
int projection(NetworkBuilder& net, int x, const std::string& name, int64_t width, int64_t stride) {
  return net.batch_norm(net.convolution(x, name + "0", width, {1, stride}), name + "1");
}

/// Both kinds of IR network have this branch, and differ in what they call its six modules.
int ir_branch(NetworkBuilder& net, int x, const std::string& prefix, const std::array<const char*, 6>& names,
              int64_t width, int64_t stride) {
  x = net.convolution(net.batch_norm(x, prefix + names[0]), prefix + names[1], width, {3});
  x = net.prelu(net.batch_norm(x, prefix + names[2]), prefix + names[3]);
  return net.batch_norm(net.convolution(x, prefix + names[4], width, {3, stride}), prefix + names[5]);
}

int embedding_layer(NetworkBuilder& net, int x, const std::string& name, int64_t width, Bias bias) {
  return net.in_fp32(net.linear(net.flatten(net.dropout(x, net.settings().dropout)), name, width, bias));
}

Network iresnet(const BackboneSettings& settings, ImageSize size) {
  NetworkBuilder net(settings, size, {WeightRule::Kind::kNormal, 0.1}, kPyTorch);
  int x = net.convolution(NetworkBuilder::kImage, "conv1", settings.widths.front(), {3});
  x = net.end_block(net.prelu(net.batch_norm(x, "bn1"), "prelu"));
  for (const Block& block : blocks(settings)) {
    const std::string name = block.layer_name();
    const int64_t stride = block.index == 0 ? 2 : 1;
    const int branch = ir_branch(net, x, name, {"bn1", "conv1", "bn2", "prelu", "conv2", "bn3"}, block.width, stride);
    x = net.end_block(net.add(branch, stride == 1 ? x : projection(net, x, name + "downsample.", block.width, stride)));
  }
  x = embedding_layer(net, net.batch_norm(x, "bn2"), "fc", settings.embedding, Bias::kWith);
  net.batch_norm(x, "features", Affine::kFrozenScale);
  return net.finish();
}

/// A convolution, a BatchNorm and maybe a PReLU, as the modules "0" to "2" under `name`.
int unit(NetworkBuilder& net, int x, const std::string& name, int64_t width, const KernelWindow& window,
         bool activated) {
  x = net.batch_norm(net.convolution(x, name + "0", width, window), name + "1");
  return activated ? net.prelu(x, name + "2") : x;
}

Network adaface_ir(const BackboneSettings& settings, ImageSize size) {
  NetworkBuilder net(settings, size, kKaiming, kKaiming);
  int x = net.end_block(unit(net, NetworkBuilder::kImage, "input_layer.", settings.widths.front(), {3}, true));
  net.enter_section(1);  // the state dict lists the body last
  int count = 0;
  for (const Block& block : blocks(settings)) {
    const std::string name = fmt::format("body.{}.", count++);
    const int64_t stride = block.index == 0 ? 2 : 1;
    int shortcut = x;
    if (net.shape(x).channels != block.width) {
      shortcut = projection(net, x, name + "shortcut_layer.", block.width, stride);
    } else if (stride > 1) {
      shortcut = net.max_pool(x, {1, stride});
    }
    x = ir_branch(net, x, name + "res_layer.", {"0", "1", "2", "3", "4", "5"}, block.width, stride);
    x = net.end_block(net.add(x, shortcut));
  }
  net.enter_section(0);
  x = embedding_layer(net, net.batch_norm(x, "output_layer.0"), "output_layer.3", settings.embedding, Bias::kWith);
  net.batch_norm(x, "output_layer.4", Affine::kWithout);
  return net.finish();
}

int bottleneck(NetworkBuilder& net, int x, const std::string& name, int64_t inner, int64_t width, int64_t stride) {
  x = unit(net, x, name + "layers.0.layers.", inner, {1}, true);
  x = unit(net, x, name + "layers.1.layers.", inner, {3, stride, inner}, true);
  return unit(net, x, name + "layers.2.layers.", width, {1}, false);
}

Network mobilefacenet(const BackboneSettings& settings, ImageSize size) {
  constexpr std::array<int64_t, 3> kOpening{128, 256, 512};  // the bottlenecks' inner widths, stage by stage
  constexpr std::array<int64_t, 3> kResidual{128, 256, 256};
  constexpr int64_t kFeatures = 512;
  NetworkBuilder net(settings, size, kKaiming, kKaiming);
  int x = unit(net, NetworkBuilder::kImage, "layers.0.layers.", settings.widths.front(), {3, 2}, true);
  x = net.end_block(unit(net, x, "layers.1.layers.", settings.widths.front(), {3, 1, 64}, true));
  for (const auto& [stage, index, width] : blocks(settings)) {
    if (index == 0) {
      x = net.end_block(bottleneck(net, x, fmt::format("layers.{}.", 2 * stage + 2), kOpening.at(stage), width, 2));
    }
    const std::string name = fmt::format("layers.{}.layers.{}.", 2 * stage + 3, index);
    x = net.end_block(net.add(bottleneck(net, x, name, kResidual.at(stage), width, 1), x));
  }
  x = net.in_fp32(net.convolution(x, "conv_sep.layers.0", kFeatures, {1}));
  x = net.prelu(net.batch_norm(x, "conv_sep.layers.1"), "conv_sep.layers.2");
  x = unit(net, x, "features.layers.0.layers.", kFeatures, {.groups = kFeatures, .padding = 0, .spans_map = true},
           false);
  net.batch_norm(embedding_layer(net, x, "features.layers.2", settings.embedding, Bias::kWithout), "features.layers.3");
  return net.finish();
}

int transformer_block(NetworkBuilder& net, int x, int64_t index, double drop_rate) {
  const std::string name = fmt::format("blocks.{}.", index);
  const int64_t width = net.shape(x).channels;
  const auto normalised = [&](const char* norm) {  // the state dict lists a block's two norms first
    net.enter_section(2 * index + 2);
    const int output = net.layer_norm(x, name + norm);
    net.enter_section(2 * index + 3);
    return output;
  };
  int branch = net.attention(net.linear(normalised("norm1"), name + "attn.qkv", 3 * width, Bias::kWithout), kVitHeads);
  x = net.add(net.drop_path(net.linear(branch, name + "attn.proj", width, Bias::kWith), drop_rate), x);
  branch = net.relu6(net.linear(normalised("norm2"), name + "mlp.fc1", 4 * width, Bias::kWith));
  return net.add(net.drop_path(net.linear(branch, name + "mlp.fc2", width, Bias::kWith), drop_rate), x);
}

Network vit(const BackboneSettings& settings, ImageSize size) {
  constexpr double kEps = 2e-5;
  const int64_t width = settings.widths.front();
  const int64_t depth = settings.depths.front();
  NetworkBuilder net(settings, size, kPyTorch, {WeightRule::Kind::kNormal, 0.02});
  net.enter_section(1);
  int x = net.convolution(NetworkBuilder::kImage, "patch_embed.proj", width, {kVitPatch, kVitPatch, 1, 0}, Bias::kWith);
  net.enter_section(0);
  x = net.end_block(net.mask_tokens(net.in_fp32(net.tokens(x, "pos_embed")), settings.mask_ratio));
  for (int64_t index = 0; index < depth; ++index) {
    const double drop_rate = index == 0 ? 0 : settings.drop_path * static_cast<double>(index) / (depth - 1);
    x = net.end_block(transformer_block(net, x, index, drop_rate));
  }
  x = net.in_fp32(net.layer_norm(x, "norm"));
  net.enter_section(0);
  x = net.restore_tokens(x, "mask_token");
  net.enter_section(2 * depth + 2);
  x = net.batch_norm(embedding_layer(net, x, "feature.0", width, Bias::kWithout), "feature.1", Affine::kTrained, kEps);
  net.batch_norm(net.linear(x, "feature.2", settings.embedding, Bias::kWithout), "feature.3", Affine::kTrained, kEps);
  return net.finish();
}

int resnet_block(NetworkBuilder& net, int x, const Block& block, bool has_bottleneck) {
  const std::string name = block.layer_name();
  const int64_t stage_stride = block.stage + 1 == net.settings().widths.size() ? net.settings().last_stride : 2;
  const int64_t stride = block.stage > 0 && block.index == 0 ? stage_stride : 1;
  const int64_t width = block.width * (has_bottleneck ? 4 : 1);
  const auto windows =
      has_bottleneck ? std::vector<KernelWindow>{{1}, {3, stride}, {1}} : std::vector<KernelWindow>{{3, stride}, {3}};
  int branch = x;
  for (size_t count = 1; count <= windows.size(); ++count) {
    const bool last = count == windows.size();
    branch =
        net.convolution(branch, fmt::format("{}conv{}", name, count), last ? width : block.width, windows[count - 1]);
    branch = net.batch_norm(branch, fmt::format("{}bn{}", name, count));
    if (!last) branch = net.relu(branch);
  }
  if (stride > 1 || net.shape(x).channels != width) x = projection(net, x, name + "downsample.", width, stride);
  return net.relu(net.add(branch, x));
}

Network resnet(const BackboneSettings& settings, ImageSize size, bool has_bottleneck) {
  NetworkBuilder net(settings, size, kKaiming, kPyTorch);
  int x = net.convolution(NetworkBuilder::kImage, "conv1", settings.widths.front(), {7, 2});
  x = net.end_block(net.max_pool(net.relu(net.batch_norm(x, "bn1")), {3, 2}));
  for (const Block& block : blocks(settings)) x = net.end_block(resnet_block(net, x, block, has_bottleneck));
  x = net.dropout(net.in_fp32(net.average_pool(x)), settings.dropout);
  if (settings.fc) net.linear(x, "fc", settings.embedding, Bias::kWith);
  Network network = net.finish();
  network.mean = {0.485F, 0.456F, 0.406F};  // ImageNet's
  network.deviation = {0.229F, 0.224F, 0.225F};
  return network;
}

Network build(const BackboneSettings& settings, ImageSize input_size) {
  switch (const Family family = family_of(settings.arch)) {
    case Family::kIResNet:
      return iresnet(settings, input_size);
    case Family::kAdaFaceIr:
      return adaface_ir(settings, input_size);
    case Family::kMobileFaceNet:
      return mobilefacenet(settings, input_size);
    case Family::kVit:
      return vit(settings, input_size);
    default:
      require(family != Family::kExported, "a native network must be one of the native families");
      return resnet(settings, input_size, family == Family::kBottleneckResNet);
  }
}

}  // namespace

std::string summary_of(const Network& network) {
  const BackboneSettings& settings = network.settings;
  const BackboneSettings named = architecture_defaults(settings.arch);
  const bool usual = named.widths == settings.widths && named.depths == settings.depths;
  return fmt::format("{}{}, {} dimensions, {} {}", settings.arch,
                     usual ? "" : fmt::format(" of widths {} and depths {}", settings.widths, settings.depths),
                     network.dimensions(), network.framing.size, settings.bgr ? "BGR" : "RGB");
}

Network describe_network(const BackboneSettings& settings, const Framing& framing) {
  Network network = build(settings, framing.size);
  network.framing = framing;
  network.mean = input_scaling(network.mean, settings.mean, settings.bgr);
  network.deviation = input_scaling(network.deviation, settings.deviation, settings.bgr);
  return network;
}

}  // namespace throng
