// The files of torch.save: the zip format, and the stream of pickles that PyTorch wrote before 1.6.
#pragma once

#include "formats/tensors/tensor_file.hpp"

namespace throng {

/// Bounds on the search for tensors in a file's containers.
constexpr int kTorchDepthLimit = 64;
constexpr size_t kTorchNameLimit = 1024;
constexpr size_t kTorchTensorLimit = 200'000;

/// The attribute of a state dict that holds Throng's metadata. PyTorch carries it along, and it is not a key.
constexpr std::string_view kTorchMetadataAttribute = "throng";

bool is_torch_file(std::string_view bytes);

enum class TorchContents { kTensors, kTensorsArraysAndLists };

/// Lists the tensors in its dicts, lists and pickled modules, whichever device they were saved from, and passes over
/// every other object. Nothing is executed.
TensorFile read_torch_file(const MappedFile& file, TorchContents wanted = TorchContents::kTensors);

/// Writes a state dict that torch.load(weights_only=True) reads. Replaces `path` in one step.
void write_torch_file(const Path& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata);

}  // namespace throng
