// The decoders behind decode_image(), one for each format. Each throws an InputError that names no file.
#pragma once

#include "core/framing.hpp"
#include "formats/images/image.hpp"
#include "formats/images/image_part.hpp"

namespace throng::codecs {

/// These four return the EXIF orientation, from 1 to 8, and leave applying it to the caller.
int decode_jpeg(Bytes bytes, Image& image, int64_t most_pixels);
int decode_png(Bytes bytes, Image& image, int64_t most_pixels);
int decode_webp(Bytes bytes, Image& image, int64_t most_pixels);
int decode_tiff(Bytes bytes, Image& image, int64_t most_pixels);
void decode_gif(Bytes bytes, Image& image, int64_t most_pixels);
void decode_pnm(Bytes bytes, Image& image, int64_t most_pixels);
void decode_bmp(Bytes bytes, Image& image, int64_t most_pixels);

/// As decode_part(). Gives nothing, and chooses nothing, for a file that has to be decoded whole.
std::optional<Rectangle> decode_jpeg_part(Bytes bytes, const ChoosePart& choose, std::optional<ImageSize> least_size,
                                          Image& image);

/// Reads only the header. The size is that of the picture upright.
ImageSize jpeg_size(Bytes bytes);

/// Refuses a size that is empty or too large.
void check_size(int64_t width, int64_t height, int64_t most_pixels);

/// The orientation in an EXIF block, or 1 if it has none that can be read.
int exif_orientation(Bytes exif);

/// The unsigned integer in `count` bytes at `offset`, or 0 if that is beyond the end.
inline uint32_t integer_at(Bytes bytes, size_t offset, size_t count, bool big_endian = false) {
  if (offset > bytes.size() || count > bytes.size() - offset) return 0;
  uint32_t value = 0;
  for (size_t i = 0; i < count; ++i) {
    value = value << 8 | std::to_integer<uint32_t>(bytes[offset + (big_endian ? i : count - 1 - i)]);
  }
  return value;
}

}  // namespace throng::codecs
