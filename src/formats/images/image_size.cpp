#include "formats/images/image_size.hpp"

#include <webp/decode.h>

#include "formats/images/codecs.hpp"

namespace throng {
namespace {

using codecs::integer_at;

/// Whether a PNG has an EXIF block, which may turn it. A chunk is its length, its type, its data and a checksum.
bool png_has_exif(Bytes bytes) {
  for (size_t chunk = 8; chunk + 8 <= bytes.size(); chunk += size_t{12} + integer_at(bytes, chunk, 4, true)) {
    if (as_text(bytes).substr(chunk + 4, 4) == "eXIf") return true;
  }
  return false;
}

ImageSize checked(int64_t width, int64_t height) {
  codecs::check_size(width, height, kMaxImagePixels);
  return {height, width};
}

}  // namespace

ImageSize image_size(Bytes bytes) {
  const ImageFormat format = image_format(bytes);
  if (format == ImageFormat::kJpeg) return codecs::jpeg_size(bytes);
  // Both a PNG and a WebP name their first chunk here. A WebP with EXIF or several frames starts with VP8X.
  const std::string_view first_chunk = bytes.size() >= 16 ? as_text(bytes).substr(12, 4) : "";
  if (format == ImageFormat::kPng && first_chunk == "IHDR" && !png_has_exif(bytes)) {
    return checked(integer_at(bytes, 16, 4, true), integer_at(bytes, 20, 4, true));
  }
  if (format == ImageFormat::kWebP && first_chunk != "VP8X") {
    int width = 0;
    int height = 0;
    if (WebPGetInfo(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), &width, &height) != 0) {
      return checked(width, height);
    }
  }
  const Image image = decode_image(bytes);
  return {image.height, image.width};
}

std::string_view name_of(ImageFormat format) {
  switch (format) {
    case ImageFormat::kJpeg:
      return "JPEG";
    case ImageFormat::kPng:
      return "PNG";
    case ImageFormat::kPnm:
      return "PNM";
    case ImageFormat::kBmp:
      return "BMP";
    case ImageFormat::kWebP:
      return "WebP";
    case ImageFormat::kGif:
      return "GIF";
    case ImageFormat::kTiff:
      return "TIFF";
    default:
      return "other";
  }
}

}  // namespace throng
