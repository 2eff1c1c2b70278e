#include "formats/images/image.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/images/codecs.hpp"

namespace throng {
namespace {

using namespace std::string_view_literals;

bool holds_at(std::string_view head, size_t offset, std::string_view signature) {
  return head.size() >= offset && head.substr(offset).starts_with(signature);
}

/// The name of a picture format that Throng recognises but does not read, or null.
const char* unsupported_format(std::string_view head) {
  if (head.starts_with("II*\0"sv) && holds_at(head, 8, "CR")) return "Canon's raw";
  if (holds_at(head, 4, "ftypavif")) return "AVIF";
  if (holds_at(head, 4, "ftyphei") || holds_at(head, 4, "ftypmif1")) return "HEIC";
  if (holds_at(head, 4, "jP  \r\n")) return "JPEG 2000";
  if (holds_at(head, 4, "JXL \r\n")) return "JPEG XL";
  return nullptr;
}

/// A text may well open with "P1 " too, but hardly goes on with a number or a comment.
bool is_pnm(std::string_view head) {
  if (head.size() < 4 || head[0] != 'P' || head[1] < '1' || head[1] > '6') return false;
  const size_t next = head.find_first_not_of(" \t\r\n", 2);
  return next != 2 && next != std::string_view::npos && (head[next] == '#' || (head[next] >= '0' && head[next] <= '9'));
}

[[noreturn]] void refuse_other(Bytes bytes) {
  if (bytes.empty()) throw InputError("the file is empty");
  const std::string_view text = as_text(bytes);
  if (const char* format = unsupported_format(text)) {
    throw InputError("it is in {} format, which Throng does not read; convert it to JPEG or PNG", format);
  }
  const std::string head = lower_case(trim(text.substr(0, 64)));
  if (head.starts_with("version https://git-lfs")) throw InputError("it is a Git LFS pointer; run `git lfs pull`");
  if (head.starts_with("<!doctype") || head.starts_with("<html") || head.starts_with("<?xml")) {
    throw InputError("it is a web page, as a failed download leaves");
  }
  throw InputError("it is not a JPEG, PNG, PGM, PPM, BMP, WebP, GIF or TIFF image");
}

void turn_upright(Image& image, int orientation) {
  if (orientation < 2 || orientation > 8) return;
  const bool transposed = orientation >= 5;
  const bool backwards = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool upwards = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Image upright;
  upright.reshape(transposed ? image.height : image.width, transposed ? image.width : image.height);
  for (int y = 0; y < upright.height; ++y) {
    for (int x = 0; x < upright.width; ++x) {
      const int column = transposed ? y : x;
      const int row = transposed ? x : y;
      std::memcpy(
          upright.row(y) + 3 * x,
          image.row(upwards ? image.height - 1 - row : row) + 3 * (backwards ? image.width - 1 - column : column), 3);
    }
  }
  image = std::move(upright);
}

}  // namespace

void codecs::check_size(int64_t width, int64_t height, int64_t most_pixels) {
  if (width <= 0 || height <= 0) throw InputError("its header gives a size of {} x {} pixels", width, height);
  if (width > most_pixels / height) {
    throw TooManyPixels("it has {} x {} pixels, beyond the limit of {}", width, height, most_pixels);
  }
}

int codecs::exif_orientation(Bytes exif) {
  constexpr uint32_t kOrientationTag = 0x0112;
  if (as_text(exif).starts_with("Exif\0\0"sv)) exif = exif.subspan(6);
  const bool big = as_text(exif).starts_with("MM");
  const size_t directory = integer_at(exif, 4, 4, big);
  const size_t entries = integer_at(exif, directory, 2, big);
  for (size_t entry = directory + 2; entry < std::min(directory + 2 + 12 * entries, exif.size()); entry += 12) {
    if (integer_at(exif, entry, 2, big) != kOrientationTag) continue;
    const bool is_long = integer_at(exif, entry + 2, 2, big) == 4;
    const uint32_t value = integer_at(exif, entry + 8, is_long ? 4 : 2, big);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

ImageFormat image_format(Bytes bytes) {
  const std::string_view head = as_text(bytes).substr(0, kImageSignatureBytes);
  if (head.starts_with("\xFF\xD8\xFF")) return ImageFormat::kJpeg;
  if (head.starts_with("\x89PNG\r\n\x1A\n")) return ImageFormat::kPng;
  if (head.starts_with("RIFF") && holds_at(head, 8, "WEBP")) return ImageFormat::kWebP;
  if (head.starts_with("BM") && holds_at(head, 15, "\0\0\0"sv)) return ImageFormat::kBmp;
  if (is_pnm(head)) return ImageFormat::kPnm;
  if (head.starts_with("GIF87a") || head.starts_with("GIF89a")) return ImageFormat::kGif;
  if (unsupported_format(head) != nullptr) return ImageFormat::kUnsupported;
  for (const std::string_view signature : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (head.starts_with(signature)) return ImageFormat::kTiff;
  }
  return ImageFormat::kNone;
}

bool named_like_image(std::string_view name) {
  static constexpr std::array kExtensions{"jpg",  "jpeg", "jpe", "jfif", "png",  "pbm",  "pgm",  "ppm", "pnm", "bmp",
                                          "webp", "gif",  "tif", "tiff", "heic", "heif", "avif", "jp2", "jxl"};
  const size_t dot = name.rfind('.');
  return dot != std::string_view::npos && std::ranges::count(kExtensions, lower_case(name.substr(dot + 1))) > 0;
}

void decode_image(Bytes bytes, Image& image, int64_t most_pixels) {
  switch (image_format(bytes)) {
    case ImageFormat::kJpeg:
      return turn_upright(image, codecs::decode_jpeg(bytes, image, most_pixels));
    case ImageFormat::kPng:
      return turn_upright(image, codecs::decode_png(bytes, image, most_pixels));
    case ImageFormat::kWebP:
      return turn_upright(image, codecs::decode_webp(bytes, image, most_pixels));
    case ImageFormat::kTiff:
      return turn_upright(image, codecs::decode_tiff(bytes, image, most_pixels));
    case ImageFormat::kGif:
      return codecs::decode_gif(bytes, image, most_pixels);
    case ImageFormat::kPnm:
      return codecs::decode_pnm(bytes, image, most_pixels);
    case ImageFormat::kBmp:
      return codecs::decode_bmp(bytes, image, most_pixels);
    default:
      refuse_other(bytes);
  }
}

Image decode_image(Bytes bytes) {
  Image image;
  decode_image(bytes, image);
  return image;
}

}  // namespace throng
