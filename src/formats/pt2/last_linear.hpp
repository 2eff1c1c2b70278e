// The linear layer that ends an exported model, which may be a classifier.
#pragma once

#include <optional>
#include <string>

#include "formats/pt2/graph.hpp"

namespace throng::pt2 {

/// The module of the linear layer that gives the graph's output; that is empty for the model's own forward(). Nothing
/// if the graph ends otherwise.
std::optional<std::string> last_linear_module(const Graph& graph);

/// definition_of() for a model that gives that layer's input, in both modes and in PyTorch too. Its state dict is the
/// same, but it has no text side, whose embeddings would no longer match. Nothing unless each mode ends in a linear
/// layer.
std::optional<std::string> definition_before_last_linear(const Archive& archive);

}  // namespace throng::pt2
