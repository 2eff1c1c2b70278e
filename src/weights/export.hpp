// A model as a file that other programs load.
#pragma once

#include <optional>
#include <vector>

#include "weights/model_file.hpp"

namespace throng {

enum class ExportFormat { kTorch, kSafetensors, kOnnx, kProgram };

/// By the name's ending. Throws an InputError that lists the known ones.
ExportFormat export_format(const Path& path);

/// Refuses to let `values` leave the file `source` unless all are finite. `what` names them.
void require_finite(const std::vector<float>& values, std::string_view what, const Path& source);

/// A linear layer from embeddings to class scores.
struct Classifier {
  std::vector<float> weights;  ///< [classes, dimensions]
  std::vector<float> biases;   ///< [classes]
};

/// A state dict has the original class's names, shapes and order. `classifier` follows the embedding: in a state dict
/// under the tower's classifier_prefix, and in ONNX as the last layer. An ONNX graph takes RGB whatever the tower does,
/// as insightface's recogniser feeds it. Replaces `path` in one step.
void export_model(const Model& model, const std::optional<Classifier>& classifier, const Path& path);

/// Writes the projection that throng-import added, as the state dict of a linear layer.
void export_projection(const Model& model, const Path& path);

}  // namespace throng
