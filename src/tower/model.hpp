// A network with its weights in host memory, as PyTorch would hold them: what files are read into and written from.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tower/embedder.hpp"
#include "tower/native/network.hpp"

namespace throng {

struct Model {
  Network network;
  std::vector<std::vector<float>> values;  ///< for each entry, in PyTorch's order; empty for a counter
  int64_t batches_tracked = 0;             ///< every counter's value
};

/// The checkpoint that `path` is, or a run folder's newest. Nothing for any other file; an InputError for no file.
std::optional<Path> find_checkpoint(const Path& path);

/// Takes what load_model() takes.
Model read_model(const Path& path, const ModelOptions& options);

std::unique_ptr<Embedder> make_embedder(const Model& model, Precision precision, const Device& device);

}  // namespace throng
