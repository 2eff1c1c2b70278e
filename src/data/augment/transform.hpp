// Resizes, crops and mirrors images, on any thread. `from` and `to` must be different images.
#pragma once

#include <cstdint>

#include "formats/images/image.hpp"

namespace throng {

enum class Filter { kNearest, kLinear, kArea, kCubic, kLanczos };

struct Rectangle {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;
};

/// Resamples `part` of `from` as Pillow's crop and resize do. With `antialias`, shrinking widens the filter; without,
/// it does not, as in OpenCV.
void resize(const Image& from, Rectangle part, int width, int height, Image& to, Filter filter = Filter::kLinear,
            bool antialias = true);

/// How a picture of any size becomes a network's square input.
struct Framing {
  int size = 112;
  /// With 0, the whole picture is stretched. Otherwise a centre square is cropped, whose side is this fraction of the
  /// picture's shorter side: 0.875 is ImageNet's "resize to 256, crop 224".
  double centre_crop = 0;
};

void frame(const Image& from, Framing framing, Image& to);

/// Flips `pixels`, [rows, width, 3] uint8, from left to right. The rows may be one image's or a whole batch's.
void mirror(uint8_t* pixels, int64_t rows, int width);
inline void mirror(Image& image) { mirror(image.pixels.data(), image.height, image.width); }

}  // namespace throng
