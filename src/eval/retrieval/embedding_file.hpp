// Embeddings in a file from any tool: .npy, safetensors, PyTorch's or HDF5, told apart by their content.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "search/embeddings.hpp"

namespace throng {

class EmbeddingFile : public Embeddings {
 public:
  /// What each label stands for. Empty if the file does not say.
  virtual std::vector<std::string> class_names() const { return {}; }
  /// Whether its labels were text, so that their numbers mean nothing outside it.
  virtual bool has_text_labels() const { return false; }
};

/// `source` is FILE or FILE:ARRAY. Without a name it takes the array `embeddings`, or else the only matrix. Labels are
/// the array `labels` beside it. Reads no rows, and calls HDF5 on this thread. Throws an InputError.
std::unique_ptr<EmbeddingFile> open_embedding_file(const std::string& source);

}  // namespace throng
