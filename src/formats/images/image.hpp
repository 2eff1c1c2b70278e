// Pictures in the formats that people have: JPEG, PNG, PBM, PGM, PPM, BMP, WebP, GIF and TIFF, told apart by their
// content.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/units.hpp"

namespace throng {

/// A header that claims more is refused before anything is allocated.
constexpr int64_t kMaxImagePixels = int64_t{1} << 27;
/// The longest encoded image, record or archive member.
constexpr int64_t kMaxImageBytes = 128 * kMiB;
/// How many leading bytes image_format() looks at.
constexpr size_t kImageSignatureBytes = 18;

struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;  ///< [height, width, 3] uint8, in RGB order

  /// Keeps the memory that it has. The pixels are unspecified afterwards.
  void reshape(int new_width, int new_height) {
    width = new_width;
    height = new_height;
    pixels.resize(size_t{3} * width * height);
  }
  uint8_t* row(int y) { return pixels.data() + size_t{3} * width * y; }
  const uint8_t* row(int y) const { return pixels.data() + size_t{3} * width * y; }
  bool operator==(const Image&) const = default;
};

using Bytes = std::span<const std::byte>;

inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

enum class ImageFormat { kNone, kJpeg, kPng, kPnm, kBmp, kWebP, kGif, kTiff, kUnsupported };

/// kUnsupported is a picture that decode_image() refuses by name, such as an AVIF.
ImageFormat image_format(Bytes bytes);
/// Whether the extension, in any case, is a picture's.
bool named_like_image(std::string_view name);

/// The picture upright (by its EXIF orientation), in 8-bit RGB, without alpha. Safe on any thread.
/// Throws an InputError that gives only the reason, as in "the JPEG is truncated": the caller adds the file's name.
Image decode_image(Bytes bytes);
/// Reuses `image`'s memory. Throws TooManyPixels beyond `most_pixels`.
void decode_image(Bytes bytes, Image& image, int64_t most_pixels = kMaxImagePixels);

class TooManyPixels : public InputError {
 public:
  using InputError::InputError;
};

/// The benchmarks' baseline: libjpeg-turbo alone, reusing one decoder. Returns how many images it could decode.
int64_t decode_bare_jpegs(std::span<const Bytes> images);

/// A JPEG of quality 90 or more has no chroma subsampling.
std::string encode_jpeg(const Image& image, int quality);
std::string encode_png(const Image& image);

}  // namespace throng
