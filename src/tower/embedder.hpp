// Anything that turns images into embeddings, and the loading of one from a file.
#pragma once

#include <memory>
#include <optional>

#include "config/train_keys.hpp"
#include "core/buffer.hpp"
#include "core/files.hpp"

namespace throng {

class Embedder {
 public:
  virtual ~Embedder() = default;
  /// The side of the square images that it takes.
  virtual int64_t input_size() const = 0;
  virtual int64_t dimensions() const = 0;
  /// In evaluation mode, for any number of rows, without communication. Both are on the device. `images` has a row for
  /// each image, HWC RGB from 0 to 255, as uint8 or fp32. `embeddings` is fp32 and is not normalised.
  virtual void embed(Buffer images, Buffer embeddings) = 0;
};

struct ModelOptions {
  Precision precision = Precision::kFloat32;
  std::optional<bool> bgr;  ///< the colour order, for a weights file that does not show it
  int64_t input_size = 0;   ///< likewise; 0 infers it
};

/// `path` is a checkpoint, a run folder (its newest checkpoint) or a weights file. No communication; main thread.
std::unique_ptr<Embedder> load_model(const Path& path, const ModelOptions& options, const Device& device);

}  // namespace throng
