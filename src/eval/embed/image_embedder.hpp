// Runs a model over batches of images in host memory, and returns their unnormalised embeddings to the host.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/augment/transform.hpp"
#include "device/array.hpp"
#include "tower/tower.hpp"

namespace throng {

struct EmbeddingOptions {
  int64_t batch = 32;
  bool flip = true;        ///< add the embedding of the mirrored image
  double centre_crop = 0;  ///< see Framing
};

class ImageEmbedder {
 public:
  ImageEmbedder(Tower& model, const EmbeddingOptions& options, const Device& device);

  int64_t batch() const { return options_.batch; }
  int64_t dimensions() const { return model_.dimensions(); }
  Framing framing() const { return {static_cast<int>(model_.input_size()), options_.centre_crop}; }
  const Device& device() const { return device_; }

  /// Takes [images, size x size x 3] uint8, at most a batch. Returns [images, dimensions], valid until the next call.
  std::span<float> embed(Buffer images);

 private:
  Tower& model_;
  EmbeddingOptions options_;
  Device device_;
  Array images_;                    ///< [batch, size x size x 3] uint8, on the device
  Array embeddings_;                ///< [batch, dimensions] fp32, on the device
  std::vector<uint8_t> mirrored_;   ///< [images, size x size x 3]
  std::vector<float> sum_;          ///< [images, dimensions] the result
  std::vector<float> of_mirrored_;  ///< [images, dimensions] the mirrored images' embeddings
};

/// Takes encoded images one at a time, decodes them on the rank's threads, and hands on their embeddings.
class ImageQueue {
 public:
  /// Decodes an image, on any thread. The picture may have any size, since the queue resizes it.
  using Decode = std::function<Image(int64_t index, Bytes bytes)>;
  using Take = std::function<void(int64_t index, std::span<const float> embedding)>;

  ImageQueue(ImageEmbedder& embedder, Decode decode, Take take);

  void push(int64_t index, Bytes bytes);
  /// Embeds what is waiting. Call it at the end.
  void flush();

 private:
  struct Waiting {
    int64_t index;
    std::string bytes;
  };

  ImageEmbedder& embedder_;
  Decode decode_;
  Take take_;
  std::vector<Waiting> waiting_;
  std::vector<uint8_t> pixels_;  ///< [waiting images, size x size x 3]
};

/// Scales to unit length, and leaves zeros alone. Returns the norm that it had, which is not finite if a value was not.
double normalise(std::span<float> embedding);

}  // namespace throng
