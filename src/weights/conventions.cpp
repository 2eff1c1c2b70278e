#include "weights/conventions.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.hpp"

namespace throng {
namespace {

/// Those of one training code. Empty numbers are the architecture's own.
struct Conventions {
  std::string source;  ///< completes "as ..."
  bool bgr = false;
  std::vector<double> mean;
  std::vector<double> deviation;
  int64_t last_stride = 2;
  std::string doubt;   ///< follows the file's name in a warning, unless the user has stated the colour order
  std::string caveat;  ///< the same, always
};

Conventions by_names(const TensorFile& file, const std::string& prefix, const BackboneSettings& settings) {
  const auto under = [&](const char* modules) { return ("." + prefix).find(modules) != std::string::npos; };
  const auto beside = [&](const char* modules) {
    return std::ranges::any_of(file.tensors, [&](const StoredTensor& tensor) {
      return ("." + tensor.name).find(modules) != std::string::npos;
    });
  };
  const Family family = family_of(settings.arch);
  if (family == Family::kAdaFaceIr) {
    if (under(".net.")) return {"CVLface's networks do"};
    Conventions adaface{"AdaFace's networks do", true};
    if (under(".model.")) return adaface;
    adaface.doubt =
        "does not show its colour order, so it is taken to be AdaFace's BGR. CVLface's is RGB: for that, pass "
        "--colour-order rgb, or set backbone.bgr = false.";
    return adaface;
  }
  if (family == Family::kIResNet && (under(".features.module.") || under(".module.features."))) {
    return {"MagFace's networks do", true, {0}, {1}};
  }
  if (family == Family::kIResNet && under(".features.")) {
    return {
        .source = "arcface_torch's networks do",
        .doubt = "may be MagFace's. If so, pass --colour-order bgr --mean 0 --std 1, and if not, --colour-order rgb."};
  }
  if (!is_resnet(settings)) return {"arcface_torch's networks do"};
  if (under(".backbone.") && (beside(".heads.bottleneck.") || beside(".heads.bnneck."))) {
    return {.source = "fast-reid's networks do",
            .last_stride = 1,
            .caveat =
                "is fast-reid's. Throng gives its average-pooled features, without the pooling layer and BatchNorm "
                "under `heads`, so scores will differ from fast-reid's own."};
  }
  if (under(".base.") && beside(".bottleneck.")) {
    return {.source = "reid-strong-baseline's networks do",
            .last_stride = 1,
            .caveat =
                "is reid-strong-baseline's. Throng runs torchvision's ResNet, which has a ReLU after its first layer "
                "and no `bottleneck`, so scores will differ from that code's own."};
  }
  return {"torchvision's networks do"};
}

/// A mean or deviation in the metadata, in RGB order. Empty if it is not three numbers.
std::vector<double> stated_numbers(const std::string& text, bool bgr) {
  const nlohmann::json list = nlohmann::json::parse(text.substr(0, 256), nullptr, /*allow_exceptions=*/false);
  if (!list.is_array() || list.size() != 3 || !std::ranges::all_of(list, &nlohmann::json::is_number)) return {};
  auto numbers = list.get<std::vector<double>>();
  if (bgr) std::ranges::reverse(numbers);
  return numbers;
}

/// Those that `throng export` has written into the file, if it did.
std::optional<Conventions> by_metadata(Metadata metadata) {
  const std::string& order = metadata["colour_order"];
  if (order != "RGB" && order != "BGR") return std::nullopt;
  const bool bgr = order == "BGR";
  return Conventions{"the file says", bgr, stated_numbers(metadata["mean"], bgr), stated_numbers(metadata["std"], bgr),
                     metadata["last_stride"] == "1" ? 1 : 2};
}

bool same_colours(const std::vector<double>& stated, const std::vector<double>& given) {
  for (size_t colour = 0; colour < stated.size() && !given.empty(); ++colour) {
    if (static_cast<float>(stated[colour]) != static_cast<float>(given[colour % given.size()])) return false;
  }
  return true;
}

void refuse_contradictions(const std::string& path, const Conventions& stated, const ModelOptions& options) {
  if (options.bgr.value_or(stated.bgr) != stated.bgr) {
    throw InputError("{} says that it takes {} images. Leave out --colour-order, or backbone.bgr in a deck.", path,
                     stated.bgr ? "BGR" : "RGB");
  }
  if (!same_colours(stated.mean, options.mean) || !same_colours(stated.deviation, options.deviation)) {
    throw InputError("{} says that its mean is {} and its std {}. Leave out --mean and --std.", path, stated.mean,
                     stated.deviation);
  }
  if (options.last_stride != 0 && options.last_stride != stated.last_stride) {
    throw InputError("{} says that its last stride is {}. Leave out --last-stride.", path, stated.last_stride);
  }
}

}  // namespace

std::string apply_conventions(const TensorFile& file, const std::string& prefix, const ModelOptions& options,
                              BackboneSettings& settings, Recognised& found) {
  const std::string path = file.file.path().string();
  const std::optional<Conventions> stated = by_metadata(file.metadata);
  if (stated) refuse_contradictions(path, *stated, options);
  if (options.last_stride != 0 && !is_resnet(settings)) {
    throw InputError("{} is no ResNet. Leave out --last-stride.", path);
  }
  const Conventions usual = stated ? *stated : by_names(file, prefix, settings);
  settings.bgr = options.bgr.value_or(usual.bgr);
  settings.mean = options.mean.empty() ? usual.mean : options.mean;
  settings.deviation = options.deviation.empty() ? usual.deviation : options.deviation;
  settings.last_stride = options.last_stride == 0 ? usual.last_stride : options.last_stride;
  if (!usual.doubt.empty() && !options.bgr) found.warnings.push_back(path + " " + usual.doubt);
  if (!usual.caveat.empty()) found.warnings.push_back(path + " " + usual.caveat);

  if (options.bgr || !options.mean.empty() || !options.deviation.empty() || options.last_stride != 0) {
    return fmt::format("as you have said, and otherwise as {}.", usual.source);
  }
  if (stated) return fmt::format("as {}.", usual.source);
  return fmt::format(
      "as {}. If not, pass --colour-order, --mean{}, or in a deck set the keys of that meaning, such as data.mean.",
      usual.source, is_resnet(settings) ? ", --std or --last-stride" : " or --std");
}

}  // namespace throng
