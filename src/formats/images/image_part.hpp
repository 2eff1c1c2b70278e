// Decodes only the part of a picture that a crop will show.
#pragma once

#include <functional>
#include <optional>

#include "core/framing.hpp"
#include "formats/images/image.hpp"

namespace throng {

struct Rectangle {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;
};

/// Given the upright picture's size, returns a part of it that is not empty.
using ChoosePart = std::function<Rectangle(int width, int height)>;

/// Decodes at least the chosen part into `image`, and returns where it lies there. Its pixels are decode_image()'s.
/// Only an upright JPEG of one scan, in colour or grey, is decoded in part; damage below the part then goes unseen.
///
/// With `least_size`, such a JPEG's part may instead come at 1/2, 1/4 or 1/8 of its size: the smallest of these that
/// still has `least_size`. Its corner and its sides are then rounded down to whole pixels of that scale.
Rectangle decode_part(Bytes bytes, const ChoosePart& choose, std::optional<ImageSize> least_size, Image& image);

}  // namespace throng
