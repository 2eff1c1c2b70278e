// Reads embeddings from any tool's file: .npy, safetensors, PyTorch or HDF5, told apart by their content.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "search/embeddings.hpp"

namespace throng {

class EmbeddingFile : public Embeddings {
 public:
  /// The name of each label. Empty if the file has none.
  virtual std::vector<std::string> class_names() const { return {}; }
  /// Whether the file stores its labels as text, so that the numbers from read_labels() mean nothing outside it.
  virtual bool has_text_labels() const { return false; }
};

/// `source` is FILE or FILE:ARRAY. Without a name it takes the array `embeddings`, or else the only matrix. Labels are
/// the array `labels` beside it. Reads no rows, and calls HDF5 on this thread. Throws an InputError.
std::unique_ptr<EmbeddingFile> open_embedding_file(const std::string& source);

}  // namespace throng
