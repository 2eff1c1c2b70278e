#include "formats/images/image_part.hpp"

#include "formats/images/codecs.hpp"

namespace throng {

Rectangle decode_part(Bytes bytes, const ChoosePart& choose, std::optional<ImageSize> least_size, Image& image) {
  if (image_format(bytes) == ImageFormat::kJpeg) {
    if (const std::optional<Rectangle> part = codecs::decode_jpeg_part(bytes, choose, least_size, image)) return *part;
  }
  decode_image(bytes, image);
  return choose(image.width, image.height);
}

}  // namespace throng
