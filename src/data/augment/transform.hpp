// Resizes, crops and mirrors images, on any thread. `from` and `to` must be different images.
#pragma once

#include <cstdint>

#include "core/framing.hpp"
#include "formats/images/image.hpp"
#include "formats/images/image_part.hpp"

namespace throng {

/// Resamples `part` of `from` as Pillow's crop and resize do. With `antialias`, shrinking widens the filter; without,
/// it does not, as in OpenCV.
void resize(const Image& from, Rectangle part, int width, int height, Image& to, Filter filter = Filter::kLinear,
            bool antialias = true);

/// Gives the bytes that torchvision, timm and Hugging Face's processors get from Pillow.
void frame(const Image& from, const Framing& framing, Image& to);

/// Flips `pixels`, [rows, width, 3] uint8, from left to right. The rows may be one image's or a whole batch's.
void mirror(uint8_t* pixels, int64_t rows, int width);
inline void mirror(Image& image) { mirror(image.pixels.data(), image.height, image.width); }

}  // namespace throng
