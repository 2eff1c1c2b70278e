#include "weights/recognise.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/error.hpp"
#include "weights/conventions.hpp"
#include "weights/import_hint.hpp"
#include "weights/stated_framing.hpp"

namespace throng {
namespace {

constexpr ImageSize kFaceSize = ImageSize::square(112);
constexpr ImageSize kImageNetSize = ImageSize::square(224);
constexpr size_t kMostStages = 12;

struct Signature {
  std::string_view entry;
  const char* arch;
};

/// Entries that tell the families apart, the most particular first. Most have two, so that a file which lacks one gets
/// the list of what it lacks.
constexpr auto kSignatures = std::to_array<Signature>({
    {"input_layer.0.weight", "adaface_ir"},
    {"output_layer.3.weight", "adaface_ir"},
    {"conv_sep.layers.0.weight", "mobilefacenet"},
    {"features.layers.2.weight", "mobilefacenet"},
    {"patch_embed.proj.weight", "vit"},
    {"blocks.0.attn.qkv.weight", "vit"},
    {"layer1.0.prelu.weight", "iresnet"},
    {"features.running_mean", "iresnet"},
    {"layer1.0.conv3.weight", "resnet_bottleneck"},
    {"layer1.0.bn3.weight", "resnet_bottleneck"},
    {"layer1.0.conv1.weight", "resnet"},
    {"layer1.0.conv2.weight", "resnet"},
});

/// What DataParallel, torch.compile, FSDP and activation checkpointing put into a name, at any depth.
constexpr auto kWrappers =
    std::to_array<std::string_view>({"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"});
/// The buffers that profilers (thop) and averaged models add, which are no weights.
constexpr auto kCounters = std::to_array<std::string_view>({"total_ops", "total_params", "n_averaged"});

/// A tensor of the file under its name without wrappers.
struct Unwrapped {
  std::string name;
  const StoredTensor* tensor;
};

std::vector<Unwrapped> unwrap(const TensorFile& file) {
  std::vector<Unwrapped> all;
  for (const StoredTensor& tensor : file.tensors) {
    std::string name;
    std::string_view rest = tensor.name;
    for (size_t dot = 0; (dot = rest.find('.')) != std::string_view::npos; rest.remove_prefix(dot + 1)) {
      if (std::ranges::count(kWrappers, rest.substr(0, dot)) == 0) name += rest.substr(0, dot + 1);
    }
    if (std::ranges::count(kCounters, rest) == 0) all.push_back({name.append(rest), &tensor});
  }
  return all;
}

std::vector<std::string> prefixes_of(const std::vector<Unwrapped>& tensors, std::string_view entry) {
  std::vector<std::string> prefixes;
  for (const auto& [name, tensor] : tensors) {
    if (!name.ends_with(entry)) continue;
    std::string prefix = name.substr(0, name.size() - entry.size());
    if (prefix.empty() || prefix.ends_with('.')) prefixes.push_back(std::move(prefix));
  }
  return prefixes;
}

[[noreturn]] void refuse_unknown(const TensorFile& file) {
  const std::string path = file.file.path().string();
  if (file.tensors.empty()) {
    throw InputError("{} holds no state dict. Save one with torch.save(model.state_dict(), ...).", path);
  }
  std::vector<std::string> first;
  for (size_t i = 0; i < std::min<size_t>(4, file.tensors.size()); ++i) {
    first.push_back(fmt::format("\"{}\" {}", file.tensors[i].name, file.tensors[i].shape));
  }
  throw InputError(
      "{} holds no network that Throng knows: its {} tensors begin with {}. It knows arcface_torch's IR, "
      "MobileFaceNet and ViT, AdaFace's IR, and torchvision's ResNet. {}",
      path, file.tensors.size(), fmt::join(first, ", "), import_hint(file));
}

void end_at_pooled_features(const Path& path, const ModelOptions& options, BackboneSettings& settings) {
  if (!is_resnet(settings)) {
    throw InputError("{} is no ResNet, and ends in its embedding. Leave out {}.", path.string(),
                     options.pooling_setting);
  }
  settings.fc = false;
  settings.embedding = pooled_width(settings);
}

/// Works out a network's sizes from its tensors' shapes. Where an entry is missing or malformed it guesses, and the
/// comparison then reports that entry.
class Sizes {
 public:
  Sizes(const StateDict& entries, const Metadata& metadata) : entries_(entries), metadata_(metadata) {}

  /// Fills in the settings, and returns the largest input that the shapes allow. Where they show only the last map's
  /// area, it is the one nearest to a square.
  ImageSize infer(BackboneSettings& settings) const {
    switch (family_of(settings.arch)) {
      case Family::kIResNet:
        numbered_stages(settings);
        return flattening_end(settings, "fc.weight");
      case Family::kAdaFaceIr:
        adaface_stages(settings);
        return flattening_end(settings, "output_layer.3.weight");
      case Family::kMobileFaceNet:
        for (size_t stage = 0; stage < settings.depths.size(); ++stage) {
          settings.depths[stage] = count(fmt::format("layers.{}.layers.", 2 * stage + 3));
        }
        settings.embedding = dimension("features.layers.2.weight", 0, settings.embedding);
        return {16 * dimension("features.layers.0.layers.0.weight", 2, kFaceSize.height / 16),
                16 * dimension("features.layers.0.layers.0.weight", 3, kFaceSize.width / 16)};
      case Family::kVit:
        settings.widths = {ceil_div(dimension("patch_embed.proj.weight", 0, 256), kVitHeads) * kVitHeads};
        settings.depths = {count("blocks.")};
        settings.embedding = dimension("feature.2.weight", 0, settings.embedding);
        return size_of_grid(dimension("pos_embed", 1, 144), kVitPatch);
      default:
        numbered_stages(settings);
        settings.fc = has_under("fc.") && stated("fc") != "classifier";
        settings.embedding = settings.fc ? dimension("fc.weight", 0, settings.embedding) : pooled_width(settings);
        return kImageNetSize;
    }
  }

  std::string stated(const std::string& key) const { return metadata_.contains(key) ? metadata_.at(key) : ""; }

  /// The positive numbers in a value of the metadata.
  std::vector<int64_t> stated_numbers(const std::string& key) const {
    const std::string text = stated(key);
    std::vector<int64_t> numbers;
    for (const char* at = text.data(); at < text.data() + text.size(); ++at) {
      int64_t number = 0;
      at = std::from_chars(at, text.data() + text.size(), number).ptr;
      if (number > 0 && number <= kLargestInputSide) numbers.push_back(number);
    }
    return numbers;
  }

 private:
  /// The squarest image that has `cells` cells of `stride` pixels a side.
  static ImageSize size_of_grid(int64_t cells, int64_t stride) {
    cells = std::max<int64_t>(1, cells);
    auto columns = static_cast<int64_t>(std::sqrt(cells));
    while (cells % columns != 0) --columns;
    return {cells / columns * stride, columns * stride};
  }

  int64_t dimension(const std::string& name, size_t axis, int64_t otherwise) const {
    constexpr int64_t kLargest = 1 << 26;
    const auto found = entries_.find(name);
    if (found == entries_.end() || axis >= found->second->shape.size()) return otherwise;
    const int64_t size = found->second->shape[axis];
    return size > 0 && size <= kLargest ? size : otherwise;
  }

  bool has_under(const std::string& prefix) const {
    const auto next = entries_.lower_bound(prefix);
    return next != entries_.end() && next->first.starts_with(prefix);
  }

  /// Of the modules "0", "1", ... under `prefix`; at least 1.
  int64_t count(const std::string& prefix) const {
    int64_t modules = 1;
    while (has_under(fmt::format("{}{}.", prefix, modules))) ++modules;
    return modules;
  }

  void numbered_stages(BackboneSettings& settings) const {
    settings.widths.clear();
    settings.depths.clear();
    for (size_t stage = 1; stage == 1 || (stage <= kMostStages && has_under(fmt::format("layer{}.", stage))); ++stage) {
      const std::string name = fmt::format("layer{}.", stage);
      settings.widths.push_back(dimension(name + "0.conv1.weight", 0, dimension(name + "0.conv2.weight", 0, 64)));
      settings.depths.push_back(count(name));
    }
  }

  /// The blocks are numbered straight through, and a stage shows only by its width. Throng's own files state their
  /// depths, because its stages may be equally wide.
  void adaface_stages(BackboneSettings& settings) const {
    const std::vector<int64_t> stated_depths = stated_numbers("depths");
    settings.widths.clear();
    settings.depths.clear();
    for (int64_t block = 0, blocks = count("body."); block < blocks; ++block) {
      const std::string name = fmt::format("body.{}.res_layer.", block);
      const int64_t width = dimension(name + "1.weight", 0, dimension(name + "4.weight", 0, 64));
      const size_t stages = settings.depths.size();
      const bool opens = stages == 0 || width != settings.widths.back() ||
                         (stages < stated_depths.size() && settings.depths.back() == stated_depths[stages - 1]);
      if (opens && stages < kMostStages) {
        settings.widths.push_back(width);
        settings.depths.push_back(0);
      }
      ++settings.depths.back();
    }
  }

  ImageSize flattening_end(BackboneSettings& settings, const std::string& linear) const {
    settings.embedding = dimension(linear, 0, settings.embedding);
    const int64_t columns = dimension(linear, 1, 0);
    return columns == 0 ? kFaceSize
                        : size_of_grid(columns / settings.widths.back(), int64_t{1} << settings.widths.size());
  }

  const StateDict& entries_;
  const Metadata& metadata_;
};

/// Takes the published name of these sizes, if they have one.
void name_architecture(BackboneSettings& settings) {
  for (const std::string& name : architecture_names()) {
    const BackboneSettings named = architecture_defaults(name);
    if (name == settings.arch || family_of(name) != family_of(settings.arch)) continue;
    if (named.widths != settings.widths || named.depths != settings.depths) continue;
    settings.arch = name;
    return;
  }
}

ImageSize capped(ImageSize size) {
  return {std::min(size.height, kLargestInputSide), std::min(size.width, kLargestInputSide)};
}

bool same_shapes(const BackboneSettings& settings, ImageSize size, ImageSize other) {
  return std::ranges::equal(describe_network(settings, {size}).entries, describe_network(settings, {other}).entries, {},
                            &Entry::shape, &Entry::shape);
}

/// The map whose places have weights of their own. Two sizes may give it the same area, and yet other rows.
ImageSize weighted_map(const BackboneSettings& settings, ImageSize size) {
  const std::vector<Layer> layers = describe_network(settings, {size}).layers;
  const auto reader = std::ranges::find_if(
      layers, [](const Layer& layer) { return layer.kind == LayerKind::kTokens || layer.kind == LayerKind::kFlatten; });
  if (reader == layers.end()) return {};
  return {layers[reader->input].shape.height, layers[reader->input].shape.width};
}

/// Nothing if it would be a guess between sizes that are not square.
std::optional<ImageSize> choose_size(const TensorFile& file, const BackboneSettings& settings, ImageSize largest,
                                     const ModelOptions& options) {
  const Family family = family_of(settings.arch);
  const ImageSize inferred = capped(largest);
  const auto fits = [&](std::optional<ImageSize> size) {
    return size && (family != Family::kVit || std::min(size->height, size->width) >= kVitPatch) &&
           same_shapes(settings, *size, inferred);
  };
  const std::optional<ImageSize> stated = stated_size(file.metadata);
  const bool is_stated = fits(stated);
  const ImageSize usual = is_stated ? *stated : (!is_resnet(settings) && fits(kFaceSize) ? kFaceSize : inferred);
  if (const std::optional<ImageSize> given = options.input_size) {
    if (fits(given) && (!is_stated || weighted_map(settings, *given) == weighted_map(settings, usual))) return given;
    throw InputError("the shapes in {} are those for images of {} pixels, and do not fit {}. {}",
                     file.file.path().string(), usual, *given,
                     is_stated || usual.is_square() ? "Leave out --input-size." : "Check --input-size HEIGHT,WIDTH.");
  }
  if (is_stated) return usual;
  if (options.preferred_size) return fits(options.preferred_size) ? options.preferred_size : usual;
  return usual.is_square() || family == Family::kMobileFaceNet ? std::optional(usual) : std::nullopt;
}

}  // namespace

Recognised recognise(const TensorFile& file, const ModelOptions& options) {
  const Path& path = file.file.path();
  // Its names may be those of a native network, and its layers still differ.
  if (file.metadata.contains("architecture") && file.metadata.at("architecture") == kExportedArch) {
    throw InputError("{} holds an exported model's weights without its graph. Export the run as a .pt2. Otherwise, {}",
                     path.string(), import_hint(file));
  }
  const std::vector<Unwrapped> tensors = unwrap(file);
  const auto* signature = std::ranges::find_if(
      kSignatures, [&](const Signature& each) { return !prefixes_of(tensors, each.entry).empty(); });
  if (signature == kSignatures.end()) refuse_unknown(file);
  const std::vector<std::string> prefixes = prefixes_of(tensors, signature->entry);
  const std::string& prefix = prefixes.front();

  Recognised found;
  if (prefixes.size() > 1) {
    found.warnings.push_back(fmt::format(
        "{} holds networks under {}, and the first is used. For another, save it alone.", path.string(), prefixes));
  }
  std::vector<std::string> others;
  for (const Unwrapped& each : tensors) {
    const auto under = [&](const std::string& start) { return each.name.starts_with(start); };
    const auto under_other = [&](const std::string& other) { return other.size() > prefix.size() && under(other); };
    const bool is_own = under(prefix) && std::ranges::none_of(prefixes, under_other);
    if (!is_own || !found.entries.emplace(each.name.substr(prefix.size()), each.tensor).second) {
      others.push_back(each.tensor->name);
    }
  }
  if (!others.empty()) {
    found.notes.push_back(fmt::format("Passed over what lies outside the network: \"{}\"{}.", others.front(),
                                      others.size() > 1 ? fmt::format(" and {} more", others.size() - 1) : ""));
  }

  const std::string& full_name = found.entries.at(std::string(signature->entry))->name;
  const Sizes sizes(found.entries, file.metadata);
  BackboneSettings settings = architecture_defaults(signature->arch);
  const ImageSize largest_size = sizes.infer(settings);
  if (options.pooled) end_at_pooled_features(path, options, settings);
  if (!settings.fc) std::erase_if(found.entries, [](const auto& entry) { return entry.first.starts_with("fc."); });
  const std::string_view first_module = signature->entry.substr(0, signature->entry.find('.') + 1);
  const std::string origin =
      apply_conventions(file, full_name.substr(0, full_name.rfind(first_module)), options, settings, found);
  name_architecture(settings);
  const std::optional<ImageSize> size = choose_size(file, settings, largest_size, options);
  found.lacks_size = !size;
  found.network =
      describe_network(settings, stated_framing(path, file.metadata, size.value_or(capped(largest_size)), options));
  const std::string stride =
      is_resnet(settings) ? fmt::format(" and has a last stride of {}", settings.last_stride) : "";
  const auto red_first = [&](std::array<float, 3> values) {
    if (settings.bgr) std::ranges::reverse(values);
    return values;
  };
  found.notes.push_back(fmt::format("It takes (pixel / 255 - {}) / {}{}, {}", red_first(found.network.mean),
                                    red_first(found.network.deviation), stride, origin));
  return found;
}

}  // namespace throng
