// A model as a file that other programs load.
#pragma once

#include <optional>
#include <vector>

#include "tower/model.hpp"

namespace throng {

enum class ExportFormat { kTorch, kSafetensors, kOnnx };

/// By the name's ending. Throws an InputError that lists the known ones.
ExportFormat export_format(const Path& path);

/// A softmax head.
struct Classifier {
  std::vector<float> weights;  ///< a row for each class
  std::vector<float> biases;
};

/// A state dict has the original class's names, shapes and order. `classifier` follows the embedding: in a state dict
/// as torchvision's `fc`, for a ResNet without one, and in ONNX as the last layer. `centre_crop` goes into the
/// metadata. Replaces `path` in one step.
void export_model(const Model& model, const std::optional<Classifier>& classifier, double centre_crop,
                  const Path& path);

/// The graph takes RGB whatever the network does, as insightface's recogniser feeds it.
void export_onnx(const Model& model, const std::optional<Classifier>& classifier, double centre_crop, const Path& path);

}  // namespace throng
