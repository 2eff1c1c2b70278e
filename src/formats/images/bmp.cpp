// Windows and OS/2 bitmaps: 1 to 32 bits a pixel, with a palette, bit fields or run lengths.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/error.hpp"
#include "core/partition.hpp"
#include "formats/images/codecs.hpp"

namespace throng {
namespace {

using codecs::integer_at;

enum Compression : uint32_t { kPlain = 0, kRuns8 = 1, kRuns4 = 2, kBitFields = 3 };

[[noreturn]] void refuse_truncated() { throw InputError("the BMP is truncated"); }

class Bitmap {
 public:
  explicit Bitmap(Bytes file) : file_(file), header_bytes_(integer_at(file, 14, 4)) {
    const bool os2 = header_bytes_ == 12;
    if (!os2 && header_bytes_ < 40) throw InputError("the BMP's header is damaged");
    const size_t start = integer_at(file, 10, 4);
    if (file.size() < std::max(start, 14 + header_bytes_)) refuse_truncated();
    raster_ = file.subspan(start);
    width_ = static_cast<int32_t>(os2 ? integer_at(file, 18, 2) : integer_at(file, 18, 4));
    height_ = static_cast<int32_t>(os2 ? integer_at(file, 20, 2) : integer_at(file, 22, 4));
    top_down_ = height_ < 0;
    height_ = std::abs(height_);
    bits_ = static_cast<int>(integer_at(file, os2 ? 24 : 28, 2));
    compression_ = os2 ? kPlain : integer_at(file, 30, 4);
    colour_bytes_ = os2 ? 3 : 4;
    if (bits_ == 16) masks_ = {0x7C00, 0x03E0, 0x001F};
    if (compression_ == kBitFields)
      masks_ = {integer_at(file, 54, 4), integer_at(file, 58, 4), integer_at(file, 62, 4)};
  }

  void decode(Image& image, int64_t most_pixels) const {
    codecs::check_size(width_, height_, most_pixels);
    const bool direct = bits_ == 16 || bits_ == 24 || bits_ == 32;
    if ((compression_ == kRuns8 && bits_ == 8) || (compression_ == kRuns4 && bits_ == 4)) {
      decode_runs(image);
    } else if ((compression_ == kPlain && (direct || bits_ == 1 || bits_ == 4 || bits_ == 8)) ||
               (compression_ == kBitFields && direct)) {
      decode_rows(image);
    } else {
      throw InputError("it is a BMP with {} bits and compression {}, which Throng does not read", bits_, compression_);
    }
  }

 private:
  /// `y` counts rows as the file stores them. What lies outside the picture is dropped.
  void put(Image& image, int64_t x, int64_t y, uint32_t value) const {
    if (x >= width_ || y >= height_) return;
    if (bits_ <= 8) value = integer_at(file_, 14 + header_bytes_ + colour_bytes_ * value, 3);
    uint8_t* pixel = image.row(static_cast<int>(top_down_ ? y : height_ - 1 - y)) + 3 * x;
    for (const uint32_t mask : masks_) *pixel++ = mask == 0 ? 0 : uint64_t{value & mask} * 255 / mask;
  }

  /// Pixel `x` of a row that starts at `offset`.
  uint32_t value_at(size_t offset, int64_t x) const {
    if (bits_ >= 8) return integer_at(raster_, offset + x * bits_ / 8, bits_ / 8);
    return integer_at(raster_, offset + x * bits_ / 8, 1) >> (8 - bits_ - x * bits_ % 8) & ((1U << bits_) - 1);
  }

  void decode_rows(Image& image) const {
    const int64_t stride = 4 * ceil_div(width_ * bits_, 32);
    if (std::ssize(raster_) < stride * (height_ - 1) + ceil_div(width_ * bits_, 8)) refuse_truncated();
    image.reshape(static_cast<int>(width_), static_cast<int>(height_));
    for (int64_t y = 0; y < height_; ++y) {
      for (int64_t x = 0; x < width_; ++x) put(image, x, y, value_at(y * stride, x));
    }
  }

  void decode_runs(Image& image) const {
    image.reshape(static_cast<int>(width_), static_cast<int>(height_));
    std::ranges::fill(image.pixels, 0);
    int64_t x = 0;
    int64_t y = 0;
    for (size_t at = 0; y < height_;) {
      if (at + 2 > raster_.size()) refuse_truncated();
      const int64_t count = integer_at(raster_, at, 1);
      const int64_t code = integer_at(raster_, at + 1, 1);
      at += 2;
      if (count > 0) {  // a run
        for (int64_t i = 0; i < count; ++i) put(image, x++, y, value_at(at - 1, i % (8 / bits_)));
      } else if (code == 0) {  // the row's end
        x = 0;
        ++y;
      } else if (code == 1) {  // the picture's end
        return;
      } else if (code == 2) {  // a jump
        x += integer_at(raster_, at, 1);
        y += integer_at(raster_, at + 1, 1);
        at += 2;
      } else {  // plain pixels, padded to 16 bits
        for (int64_t i = 0; i < code; ++i) put(image, x++, y, value_at(at, i));
        at += 2 * ceil_div(code * bits_, 16);
      }
    }
  }

  Bytes file_;
  size_t header_bytes_;
  Bytes raster_;
  int64_t width_;
  int64_t height_;
  bool top_down_;
  int bits_;
  uint32_t compression_;
  size_t colour_bytes_;
  std::array<uint32_t, 3> masks_{0xFF0000, 0x00FF00, 0x0000FF};
};

}  // namespace

void codecs::decode_bmp(Bytes bytes, Image& image, int64_t most_pixels) { Bitmap(bytes).decode(image, most_pixels); }

}  // namespace throng
