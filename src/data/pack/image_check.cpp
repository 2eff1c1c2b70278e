#include "data/pack/image_check.hpp"

#include <optional>
#include <string_view>

#include "core/partition.hpp"
#include "formats/images/codecs.hpp"

namespace throng::pack {
namespace {

constexpr int kReduction = 8;

/// Whether the only markers after the start of the first scan are restarts, and the one that closes the file. Then
/// nothing can be wrong beyond the picture's last row, where decoding a part stops.
bool ends_with_its_first_scan(std::string_view jpeg) {
  size_t at = jpeg.find("\xFF\xDA");
  if (at == std::string_view::npos || !jpeg.ends_with("\xFF\xD9")) return false;
  for (at = jpeg.find('\xFF', at + 2); at < jpeg.size() - 2; at = jpeg.find('\xFF', at + 2)) {
    const auto code = static_cast<uint8_t>(jpeg[at + 1]);
    const bool is_restart = code >= 0xD0 && code <= 0xD7;
    if (code != 0 && !is_restart) return false;  // a zero makes the 0xFF before it plain data
  }
  return true;
}

}  // namespace

int64_t check_image(Bytes bytes, Image& scratch, int64_t most_pixels) {
  if (image_format(bytes) == ImageFormat::kJpeg && ends_with_its_first_scan(as_text(bytes))) {
    int64_t pixels = 0;
    const auto all_blocks = [&](int width, int height) {
      codecs::check_size(width, height, most_pixels);
      pixels = int64_t{width} * height;
      // The sides of a reduced part are rounded down, and the last row of blocks must not be lost.
      const auto padded = [](int side) { return static_cast<int>(ceil_div(side, kReduction)) * kReduction; };
      return Rectangle{0, 0, padded(width), padded(height)};
    };
    if (codecs::decode_jpeg_part(bytes, all_blocks, ImageSize::square(1), scratch)) return pixels;
  }
  decode_image(bytes, scratch, most_pixels);
  return int64_t{scratch.width} * scratch.height;
}

}  // namespace throng::pack
