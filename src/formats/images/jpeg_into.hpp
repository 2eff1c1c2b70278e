// Decodes a JPEG that already has a network's input size straight into its place in a batch.
#pragma once

#include "core/framing.hpp"
#include "formats/images/image.hpp"

namespace throng {

/// Writes decode_image()'s pixels to `pixels`, [height, width, 3] uint8, flipped from left to right if `mirrored`.
/// Returns false and writes nothing unless `bytes` is an upright JPEG of `size` and of one scan, in colour or grey.
bool decode_jpeg_into(Bytes bytes, ImageSize size, bool mirrored, uint8_t* pixels);

}  // namespace throng
