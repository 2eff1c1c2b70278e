// An option whose value is the size of images.
#pragma once

#include <string_view>

#include "core/error.hpp"
#include "core/framing.hpp"

namespace throng {

/// `text` is the value of `option`. Throws an InputError if it is no size.
inline ImageSize size_argument(std::string_view option, std::string_view text) {
  const std::optional<ImageSize> size = parse_image_size(text);
  if (!size) {
    throw InputError("{} {} must be a whole number in [1, {}], or a height and a width, as in 256,128.", option, text,
                     kLargestInputSide);
  }
  return *size;
}

}  // namespace throng
