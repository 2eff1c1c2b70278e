#include "weights/export.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/tensors/onnx.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/tensors/torch_file.hpp"
#include "weights/exported_file.hpp"
#include "weights/stated_framing.hpp"

namespace throng {
namespace {

/// What an exported file says about its tower. recognise() reads it back.
Metadata metadata_of(const TowerSpec& tower, const ImageInput& image) {
  Metadata metadata = tower.metadata;
  metadata.merge(framing_metadata(image.framing));
  metadata.insert({{"architecture", tower.architecture},
                   {"colour_order", image.bgr ? "BGR" : "RGB"},
                   {"normalisation", "(pixel / 255 - mean) / std"},
                   {"mean", fmt::format("{}", image.mean)},
                   {"std", fmt::format("{}", image.deviation)}});
  return metadata;
}

ImageInput in_rgb_order(ImageInput image) {
  if (!std::exchange(image.bgr, false)) return image;
  std::ranges::reverse(image.mean);
  std::ranges::reverse(image.deviation);
  return image;
}

std::array<NamedTensor, 2> weight_and_bias(const Classifier& classifier, const std::string& prefix,
                                           int64_t dimensions) {
  const int64_t classes = std::ssize(classifier.biases);
  return {{{prefix + "weight", {classes, dimensions}, host_buffer(classifier.weights)},
           {prefix + "bias", {classes}, host_buffer(classifier.biases)}}};
}

void write_state_dict(const Path& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  (export_format(path) == ExportFormat::kTorch ? write_torch_file : write_safetensors)(path, tensors, metadata);
}

void export_onnx(const Model& model, const std::optional<Classifier>& classifier, const Path& path) {
  const TowerSpec& tower = *model.tower;
  int64_t bytes = classifier ? host_buffer(classifier->weights).bytes() + host_buffer(classifier->biases).bytes() : 0;
  for (const std::vector<float>& values : model.weights.values) bytes += host_buffer(values).bytes();
  OnnxGraph graph(bytes);

  const OnnxGraph::Port input{"input", {3, tower.image.framing.size.height, tower.image.framing.size.width}};
  OnnxGraph::Port output{"embedding", {tower.dimensions}};
  std::string result = tower.add_to_onnx(graph, model.weights, input.name);
  if (classifier) {
    const auto [weight, bias] = weight_and_bias(*classifier, "head.", tower.dimensions);
    result = graph.node("Gemm", {result, graph.constant(weight), graph.constant(bias)}, {{"transB", int64_t{1}}});
    output = {"logits", bias.shape};
  }
  std::move(graph).write(path, input, result, output, metadata_of(tower, in_rgb_order(tower.image)));
}

}  // namespace

ExportFormat export_format(const Path& path) {
  const std::string ending = lower_case(path.extension().string());
  if (ending == ".pt" || ending == ".pth") return ExportFormat::kTorch;
  if (ending == ".safetensors") return ExportFormat::kSafetensors;
  if (ending == ".onnx") return ExportFormat::kOnnx;
  if (ending == ".pt2") return ExportFormat::kProgram;
  throw InputError("{} names no format that a model is written in. End it in .pt, .safetensors, .onnx or .pt2.",
                   path.string());
}

void require_finite(const std::vector<float>& values, std::string_view what, const Path& source) {
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
  throw InputError("{} is from a run that diverged: there are values in {} that are not finite. Use an earlier one.",
                   source.string(), what);
}

void export_model(const Model& model, const std::optional<Classifier>& classifier, const Path& path) {
  const ExportFormat format = export_format(path);
  if (format == ExportFormat::kOnnx) return export_onnx(model, classifier, path);

  const auto& [tower, weights] = model;
  if (format == ExportFormat::kProgram) {
    if (is_exported(*tower)) return write_exported_file(model, path);
    throw InputError("{} is a native network, which has no graph for a .pt2. Export it as .pt, .safetensors or .onnx.",
                     tower->architecture);
  }
  Metadata metadata = metadata_of(*tower, tower->image);
  if (is_exported(*tower)) {
    return write_exported_state_dict(model, StateDictPart::kOriginal,
                                     [&](const auto& all) { write_state_dict(path, all, metadata); });
  }
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < tower->entries.size(); ++i) {
    const Entry& entry = tower->entries[i];
    const bool counts = entry.role == Entry::Role::kCounter;
    tensors.push_back({entry.name, entry.shape,
                       counts ? host_buffer(std::span(&weights.batches_tracked, 1)) : host_buffer(weights.values[i])});
  }
  if (classifier) {
    require(!tower->classifier_prefix.empty(), "a state dict must have a place for its classifier");
    std::ranges::copy(weight_and_bias(*classifier, tower->classifier_prefix, tower->dimensions),
                      std::back_inserter(tensors));
    metadata["fc"] = "classifier";
  }
  write_state_dict(path, tensors, metadata);
}

void export_projection(const Model& model, const Path& path) {
  write_exported_state_dict(model, StateDictPart::kProjection,
                            [&](const auto& all) { write_state_dict(path, all, {}); });
}

}  // namespace throng
