// Finds out whether a picture can be decoded, without making its pixels where that can be avoided.
#pragma once

#include <cstdint>

#include "formats/images/image.hpp"

namespace throng::pack {

/// Throws what decode_image() would throw, or returns the picture's number of pixels. `scratch` is memory to decode
/// into. An ordinary JPEG is decoded at an eighth of its size, which reads every bit of it and skips most arithmetic.
int64_t check_image(Bytes bytes, Image& scratch, int64_t most_pixels = kMaxImagePixels);

}  // namespace throng::pack
