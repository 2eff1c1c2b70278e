// Measures what TF32 does to a model's scores, on a sample of the images that are about to be embedded.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "comm/communicator.hpp"
#include "eval/embed/image_embedder.hpp"

namespace throng {

/// Gives up to `count` of this rank's images, as [images, size x size x 3] uint8. All ranks call it together.
using SampleImages = std::function<std::vector<uint8_t>(int64_t count, Framing framing)>;

/// The pair of the sample whose cosine TF32 changes most.
struct Tf32Trial {
  int64_t pairs = 0;  ///< that were compared
  double fp32_score = 0;
  double tf32_score = 0;
  double difference = 0;  ///< infinite if an embedding is not finite
};

/// Embeds about 256 images in fp32 and in TF32, and scores all their pairs in both. Leaves `embedder` in fp32. The
/// result is the same on every rank. Collective.
Tf32Trial try_tf32(ImageEmbedder& embedder, const SampleImages& sample, const Communicator& ranks);

}  // namespace throng
