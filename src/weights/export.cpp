#include "weights/export.hpp"

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/tensors/torch_file.hpp"
#include "weights/recognise.hpp"

namespace throng {

ExportFormat export_format(const Path& path) {
  const std::string ending = lower_case(path.extension().string());
  if (ending == ".pt" || ending == ".pth") return ExportFormat::kTorch;
  if (ending == ".safetensors") return ExportFormat::kSafetensors;
  if (ending == ".onnx") return ExportFormat::kOnnx;
  throw InputError("{} names no format that a model is written in. End it in .pt, .safetensors or .onnx.",
                   path.string());
}

void export_model(const Model& model, const std::optional<Classifier>& classifier, double centre_crop,
                  const Path& path) {
  const ExportFormat format = export_format(path);
  if (format == ExportFormat::kOnnx) return export_onnx(model, classifier, centre_crop, path);

  Metadata metadata = metadata_of(model.network, centre_crop);
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < model.values.size(); ++i) {
    const Entry& entry = model.network.entries[i];
    const bool counts = entry.role == Entry::Role::kCounter;
    tensors.push_back({entry.name, entry.shape,
                       counts ? host_buffer(std::span(&model.batches_tracked, 1)) : host_buffer(model.values[i])});
  }
  if (classifier) {
    require(!model.network.settings.fc, "a classifier is stored only where the network has no fc");
    const int64_t classes = std::ssize(classifier->biases);
    tensors.push_back({"fc.weight", {classes, model.network.dimensions()}, host_buffer(classifier->weights)});
    tensors.push_back({"fc.bias", {classes}, host_buffer(classifier->biases)});
    metadata["fc"] = "classifier";
  }
  (format == ExportFormat::kTorch ? write_torch_file : write_safetensors)(path, tensors, metadata);
}

}  // namespace throng
