// Runs a model over batches of images in host memory, and returns their unnormalised embeddings to the host.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/augment/transform.hpp"
#include "device/array.hpp"
#include "device/device_timer.hpp"
#include "tower/tower.hpp"

namespace throng {

struct EmbeddingOptions {
  int64_t batch = 32;
  bool flip = true;  ///< add the embedding of the mirrored image
};

class ImageEmbedder {
 public:
  /// Gets a batch's [images, dimensions] embeddings, which it may change.
  using Take = std::function<void(std::span<float> embeddings)>;

  ImageEmbedder(Tower& model, const EmbeddingOptions& options, const Device& device);
  ImageEmbedder(ImageEmbedder&&) = default;
  /// Drops a batch that is under way, once the device is done with it.
  ~ImageEmbedder();

  int64_t batch() const { return options_.batch; }
  int64_t dimensions() const { return model_.dimensions(); }
  const Framing& framing() const { return model_.framing(); }
  int64_t image_bytes() const { return framing().size.bytes(); }
  const Device& device() const { return device_; }

  /// Whether the batches from now on may use TF32 for the model's fp32 products and convolutions.
  void use_tf32(bool allowed) { uses_tf32_ = allowed; }

  /// Starts on [images, height x width x 3] uint8, at most a batch, which the caller may then overwrite. A CPU calls
  /// `take` at once. A GPU stays a batch ahead of the host, which waits once for each: `take` is called during the next
  /// submit(), or finish().
  void submit(Buffer images, Take take);
  void finish();
  /// submit() and finish() in one. The result is valid until the next batch.
  std::span<float> embed(Buffer images);

 private:
  /// A batch's staging memory. With options.flip, the mirrored images' rows follow the plain ones.
  struct Slot {
    Array images;       ///< [rows, height x width x 3] uint8
    Array embeddings;   ///< [rows, dimensions] fp32
    int64_t count = 0;  ///< of the plain images
    DeviceMark done;
    Take take;  ///< empty unless the batch is under way
  };

  void queue_pass(Buffer staged_images, Buffer staged_embeddings);
  void hand_over(Slot& slot) const;

  Tower& model_;
  EmbeddingOptions options_;
  Device device_;
  bool uses_tf32_ = false;
  Array images_;      ///< [batch, height x width x 3] uint8, on a GPU; a CPU computes in the slot
  Array embeddings_;  ///< [batch, dimensions] fp32, likewise
  std::vector<Slot> slots_;
  size_t next_slot_ = 0;
};

/// Takes encoded images one at a time, decodes them on the rank's threads, and hands on their embeddings.
class ImageQueue {
 public:
  /// Decodes an image, on any thread. The picture may have any size, since the queue resizes it.
  using Decode = std::function<Image(int64_t index, Bytes bytes)>;
  using Take = std::function<void(int64_t index, std::span<const float> embedding)>;

  ImageQueue(ImageEmbedder& embedder, Decode decode, Take take);

  void push(int64_t index, Bytes bytes);
  /// Embeds what is waiting, and hands on all that is under way. Call it at the end.
  void flush();

 private:
  struct Waiting {
    int64_t index;
    std::string bytes;
  };

  void submit_waiting();

  ImageEmbedder& embedder_;
  Decode decode_;
  Take take_;
  std::vector<Waiting> waiting_;
  std::vector<uint8_t> pixels_;  ///< [waiting images, height x width x 3]
};

/// Frames `picture`, and adds its pixels to `pixels`.
void append_framed(const Image& picture, Framing framing, std::vector<uint8_t>& pixels);

/// Scales to unit length, and leaves zeros alone. Returns the norm that it had, which is not finite if a value was not.
double normalise(std::span<float> embedding);

}  // namespace throng
