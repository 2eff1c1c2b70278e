#include <fmt/ranges.h>

#include <algorithm>

#include "config/sections.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

struct Architecture {
  std::string name;
  Family family;
  std::vector<int64_t> widths;
  std::vector<int64_t> depths;
  bool any_size = false;  ///< the deck chooses the widths and depths
};

const std::vector<Architecture>& architectures() {
  static const std::vector<int64_t> stages{64, 128, 256, 512};
  static const std::vector<Architecture> all{
      {"iresnet", Family::kIResNet, stages, {2, 2, 2, 2}, true},
      {"iresnet18", Family::kIResNet, stages, {2, 2, 2, 2}},
      {"iresnet34", Family::kIResNet, stages, {3, 4, 6, 3}},
      {"iresnet50", Family::kIResNet, stages, {3, 4, 14, 3}},
      {"iresnet100", Family::kIResNet, stages, {3, 13, 30, 3}},
      {"iresnet200", Family::kIResNet, stages, {6, 26, 60, 6}},
      {"adaface_ir", Family::kAdaFaceIr, stages, {2, 2, 2, 2}, true},
      {"adaface_ir18", Family::kAdaFaceIr, stages, {2, 2, 2, 2}},
      {"adaface_ir34", Family::kAdaFaceIr, stages, {3, 4, 6, 3}},
      {"adaface_ir50", Family::kAdaFaceIr, stages, {3, 4, 14, 3}},
      {"adaface_ir100", Family::kAdaFaceIr, stages, {3, 13, 30, 3}},
      {"adaface_ir101", Family::kAdaFaceIr, stages, {3, 13, 30, 3}},
      {"mobilefacenet", Family::kMobileFaceNet, {128, 256, 256}, {4, 6, 2}},
      {"vit", Family::kVit, {256}, {12}, true},
      {"vit_t", Family::kVit, {256}, {12}},
      {"vit_s", Family::kVit, {512}, {12}},
      {"vit_b", Family::kVit, {512}, {24}},
      {"vit_l", Family::kVit, {768}, {24}},
      {"resnet", Family::kResNet, stages, {2, 2, 2, 2}, true},
      {"resnet18", Family::kResNet, stages, {2, 2, 2, 2}},
      {"resnet_bottleneck", Family::kBottleneckResNet, stages, {3, 4, 6, 3}, true},
      {"resnet50", Family::kBottleneckResNet, stages, {3, 4, 6, 3}},
      {kExportedArch, Family::kExported, {}, {}},
  };
  return all;
}

const Architecture& architecture(const std::string& name) {
  const auto match = std::ranges::find(architectures(), name, &Architecture::name);
  if (match == architectures().end()) {
    throw InputError("\"{}\" is not a network. The nearest is {}.", name, nearest(name, architecture_names()));
  }
  return *match;
}

/// A name such as iresnet50 fixes `sizes`. Given on the command line, it wins over the sizes in the deck's file.
void settle_sizes(Deck& deck, const std::string& key, std::vector<int64_t>& sizes, const std::vector<int64_t>& usual) {
  const Architecture& named = architecture(deck.backbone.arch);
  if (deck.has(key) && named.any_size) return;
  if (deck.has(key) && sizes != usual) {
    const auto in_file = [&](const std::string& name) { return deck.origins.at(name).starts_with(deck.file + ","); };
    if (in_file("backbone.arch") || !in_file(key)) {
      const auto open = std::ranges::find(architectures(), named.family, &Architecture::family);
      deck.refuse(key, fmt::format("is {} for {}. Remove the key{}.", usual, named.name,
                                   open->any_size ? fmt::format(", or write backbone.arch = \"{}\"", open->name) : ""));
    }
    log_warning("{} has {} = {}, which replaces the value at {}.", named.name, key, usual, deck.origins.at(key));
  }
  sizes = usual;
}

void check_vit(const Deck& deck) {
  const BackboneSettings& backbone = deck.backbone;
  if (backbone.widths.size() != 1 || backbone.widths[0] % kVitHeads != 0) {
    deck.refuse("backbone.widths", fmt::format("must be one multiple of {} for a ViT, as in [256].", kVitHeads));
  }
  if (std::min(deck.data.framing.size.height, deck.data.framing.size.width) < kVitPatch) {
    deck.refuse("data.size", fmt::format("must be at least {}, the side of a ViT's patch.", kVitPatch));
  }
}

void settle_resnet_end(Deck& deck) {
  BackboneSettings& backbone = deck.backbone;
  const int64_t pooled = pooled_width(backbone);
  const bool other_size = deck.has("backbone.embedding") && backbone.embedding != pooled;
  if (!deck.has("backbone.fc")) backbone.fc = deck.head.margin != Margin::kSoftmax || other_size;
  if (backbone.fc) return;
  if (other_size) {
    deck.refuse("backbone.embedding",
                fmt::format("must be {}, the pooled features, with backbone.fc = false.", pooled));
  }
  backbone.embedding = pooled;
}

/// The other keys that describe a network are checked against its file, in weights/exported_keys.cpp.
void check_exported(const Deck& deck) {
  if (deck.backbone.init.empty()) {
    deck.refuse("backbone.arch", "needs backbone.init: a .pt2, or a checkpoint that was trained from one.");
  }
  if (deck.backbone.init_partial) deck.refuse("backbone.init_partial", "is for a native network. Remove the key.");
  if (deck.backbone.sync_batch_norm) {
    deck.refuse("backbone.sync_batch_norm", "is for a native network. Remove the key, or raise train.micro_batch.");
  }
}

void check_tuning(Deck& deck) {
  BackboneSettings& backbone = deck.backbone;
  std::erase(backbone.lock, "");  // so that `backbone.lock=` on the command line locks nothing
  if (backbone.freeze_norm_stats && backbone.sync_batch_norm) {
    deck.refuse("backbone.sync_batch_norm",
                "has no statistics to share under backbone.freeze_norm_stats. Set one of the two to false.");
  }
  if (backbone.init_averaged && backbone.init.empty()) {
    deck.refuse("backbone.init_averaged", "needs backbone.init: a checkpoint or run folder that has train.ema.");
  }
}

}  // namespace

std::vector<std::string> architecture_names() {
  std::vector<std::string> names;
  for (const Architecture& each : architectures()) names.push_back(each.name);
  return names;
}

Family family_of(const std::string& arch) { return architecture(arch).family; }

bool is_resnet(const BackboneSettings& settings) {
  return family_of(settings.arch) == Family::kResNet || family_of(settings.arch) == Family::kBottleneckResNet;
}

int64_t pooled_width(const BackboneSettings& settings) {
  return settings.widths.back() * (family_of(settings.arch) == Family::kBottleneckResNet ? 4 : 1);
}

std::string family_name(Family family) {
  return std::ranges::find(architectures(), family, &Architecture::family)->name;
}

BackboneSettings architecture_defaults(const std::string& arch) {
  const Architecture& named = architecture(arch);
  BackboneSettings settings{.arch = arch, .widths = named.widths, .depths = named.depths};
  if (named.family == Family::kAdaFaceIr) {
    settings.bgr = true;
    settings.dropout = 0.4;
  }
  if (named.family == Family::kVit) settings.drop_path = settings.mask_ratio = arch == "vit_l" ? 0.05 : 0.1;
  return settings;
}

void declare_backbone_keys(KeyTable& table, Deck& deck) {
  BackboneSettings& backbone = deck.backbone;
  table.choice("backbone.arch", backbone.arch, architecture_names(),
               "The network. A name without a size takes `widths` and `depths`. `exported` is the graph in `init`.");
  table.integers("backbone.widths", backbone.widths, Bounds::between(1, 8192), "Each stage's channels.");
  table.integers("backbone.depths", backbone.depths, Bounds::between(1, 1000), "Each stage's blocks.");
  table.integer("backbone.embedding", backbone.embedding, Bounds::between(1, 65536), "The embedding's dimensions.");
  table.flag("backbone.bgr", backbone.bgr, "The network takes blue first. The default for AdaFace's networks.");
  table.flag(
      "backbone.fc", backbone.fc,
      "A ResNet or a .pt2 ends with its last linear layer, and otherwise with the pooled features before it. Off by "
      "default for a ResNet under a softmax head, which takes that layer's place.");
  table.flag("backbone.drop_classifier", backbone.drop_classifier,
             "Turns `fc` off if `init` [ends in an ImageNet classifier](tuning.md#a-classifiers-logits), and does "
             "nothing for any other model.");
  table.integer("backbone.last_stride", backbone.last_stride, Bounds::between(1, 2),
                "The stride of a ResNet's last stage. Person re-identification uses 1.");
  table.number("backbone.dropout", backbone.dropout, Bounds::below_one(),
               "The share of features dropped before the linear layer. 0.4 by default for AdaFace's networks.");
  table.number("backbone.drop_path", backbone.drop_path, Bounds::below_one(),
               "ViT: how often the last block skips a branch; the first never does. 0.1 by default, 0.05 for `vit_l`.");
  table.number("backbone.mask_ratio", backbone.mask_ratio, Bounds::below_one(),
               "ViT: the share of tokens left out in training. 0.1 by default, 0.05 for `vit_l`.");
  table.path(
      "backbone.init", backbone.init,
      "A weights file, .pt2, checkpoint or run folder to start from. It decides the network's keys that are left out.");
  table.flag("backbone.init_partial", backbone.init_partial,
             "Entries that `init` lacks, or has in another shape, start at random with a warning.");
  table.flag("backbone.init_averaged", backbone.init_averaged,
             "`init` is a run with `train.ema`, and its averaged weights are the ones to start from.");
  table.integer("backbone.freeze_steps", backbone.freeze_steps, Bounds::at_least(0),
                "For so many first steps only the head is trained, on `init`'s embeddings.");
  table.flag("backbone.freeze_norm_stats", backbone.freeze_norm_stats,
             "BatchNorm [normalises by its running statistics](tuning.md#frozen-statistics), which stay as they are. "
             "Its scale and bias still train.");
  table.texts("backbone.lock", backbone.lock,
              "[The parameters that do not change](tuning.md#locking): modules such as `layer1`, or globs such as "
              "`*.bias`.");
  table.flag("backbone.sync_batch_norm", backbone.sync_batch_norm,
             "BatchNorm normalises over the whole batch, which the backbone ranks must share evenly and hold at once.");
  table
      .flag("backbone.recompute", backbone.recompute,
            "Keep only each block's input, and compute the rest again in the backward pass. The results are the same.")
      .operational();
  table
      .choice(
          "backbone.operators", backbone.operators, {"auto", "fused", "stock"},
          "Throng's kernels (BatchNorm fused with PReLU and the residual sum; on a CPU also its own "
          "convolutions and attention) or LibTorch's operators. `auto` is fused on a CPU, and on a GPU whichever is "
          "faster at start-up. For an exported model, `auto` is always fused, and `stock` also keeps "
          "convolutions from running channels-last.")
      .operational();
  table
      .choice("backbone.products", backbone.products, {"auto", "native", "widened"},
              "How 16-bit activations are multiplied: as they are, or widened to fp32. `auto` widens them on a CPU "
              "that has no instructions for them.")
      .operational();
}

void resolve_backbone_keys(Deck& deck) {
  BackboneSettings& backbone = deck.backbone;
  const BackboneSettings usual = architecture_defaults(backbone.arch);
  const Family family = family_of(backbone.arch);
  check_tuning(deck);
  if (family == Family::kExported) return check_exported(deck);
  settle_sizes(deck, "backbone.widths", backbone.widths, usual.widths);
  settle_sizes(deck, "backbone.depths", backbone.depths, usual.depths);
  if (backbone.widths.empty() || backbone.widths.size() != backbone.depths.size()) {
    deck.refuse("backbone.depths", "must have one entry for each of backbone.widths.");
  }
  if (!deck.has("backbone.bgr")) backbone.bgr = usual.bgr;
  if (!deck.has("backbone.dropout")) backbone.dropout = usual.dropout;
  if (!deck.has("backbone.drop_path")) backbone.drop_path = usual.drop_path;
  if (!deck.has("backbone.mask_ratio")) backbone.mask_ratio = usual.mask_ratio;

  // Otherwise backbone.init will yet say which network it is.
  const bool is_settled = backbone.init.empty() || deck.has("backbone.arch");
  if (family == Family::kVit) {
    check_vit(deck);
  } else if (is_settled && (backbone.drop_path > 0 || backbone.mask_ratio > 0)) {
    deck.refuse(backbone.drop_path > 0 ? "backbone.drop_path" : "backbone.mask_ratio", "is for a ViT. Remove the key.");
  }
  if (is_resnet(backbone)) {
    settle_resnet_end(deck);
  } else if (!backbone.fc && is_settled) {
    deck.refuse("backbone.fc", "is for a ResNet. Remove the key; backbone.drop_classifier suits any network.");
  } else if (backbone.last_stride != usual.last_stride && is_settled) {
    deck.refuse("backbone.last_stride", "is for a ResNet. Remove the key.");
  }
  if (backbone.init.empty() && (backbone.freeze_steps > 0 || backbone.init_partial)) {
    deck.refuse(backbone.init_partial ? "backbone.init_partial" : "backbone.freeze_steps",
                "is for a run that starts from trained weights. Set backbone.init, or remove the key.");
  }
  if (backbone.sync_batch_norm && backbone.operators == Operators::kStock) {
    deck.refuse("backbone.operators", "cannot serve backbone.sync_batch_norm. Write \"auto\" or \"fused\".");
  }
}

}  // namespace throng
