#include "data/augment/transform.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

namespace throng {
namespace {

/// Filter weights are fixed-point numbers, with as many bits as keep a weighted sum of bytes within an int32.
constexpr int kWeightBits = 22;
constexpr int32_t kHalf = 1 << (kWeightBits - 1);

/// One axis of a resize: the `length` input pixels from `begin` are scaled to `scaled` pixels, and the output is the
/// `count` of those from `first`.
struct Axis {
  int begin;
  int length;
  int64_t scaled;
  int64_t first;
  int count;

  static Axis unchanged(int length) { return {0, length, length, 0, length}; }

  bool is_copy() const { return length == scaled; }
  /// In input pixels, from one output pixel to the next.
  double step() const { return length / static_cast<double>(scaled); }
};

double radius_of(Filter filter) {
  constexpr std::array kRadii{0.5, 1.0, 0.5, 2.0, 3.0};
  return kRadii.at(static_cast<size_t>(filter));
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double response(Filter filter, double x) {
  const double distance = std::abs(x);
  switch (filter) {
    case Filter::kLinear:
      return std::max(0.0, 1 - distance);
    case Filter::kCubic:
      if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
      return distance < 2 ? -0.5 * (((distance - 5) * distance + 8) * distance - 4) : 0;
    case Filter::kLanczos:
      return distance < 3 ? sinc(x) * sinc(x / 3) : 0;
    default:
      return x > -0.5 && x <= 0.5 ? 1 : 0;
  }
}

/// The filter along one axis: each output pixel is a weighted sum of `width` consecutive input pixels.
struct Taps {
  int width = 1;
  std::vector<int> starts;       ///< [output pixels] the first input pixel of each
  std::vector<int32_t> weights;  ///< [output pixels, width]

  Taps(Axis axis, Filter filter, bool antialias) : starts(axis.count) {
    filter == Filter::kNearest&& antialias ? pick_nearest(axis) : weigh(axis, filter, antialias);
  }

 private:
  /// Pillow adds up its steps, and the sum's rounding error decides where a centre lies between two pixels.
  void pick_nearest(Axis axis) {
    constexpr int64_t kMostSkipped = 1 << 20;  // so that a picture like a thread takes no longer than others
    weights.assign(axis.count, 1 << kWeightBits);
    const int64_t from = std::max<int64_t>(0, axis.first - kMostSkipped);
    double centre = (static_cast<double>(from) + 0.5) * axis.step();
    for (int64_t i = from - axis.first; i < axis.count; ++i, centre += axis.step()) {
      if (i >= 0) starts[i] = axis.begin + std::min(static_cast<int>(centre), axis.length - 1);
    }
  }

  /// The order of the operations is Pillow's, since it decides on which side of a box's edge a pixel falls.
  void weigh(Axis axis, Filter filter, bool antialias) {
    const double spread = filter == Filter::kArea || antialias ? std::max(axis.step(), 1.0) : 1;
    const double narrowing = 1 / spread;
    const double radius = radius_of(filter) * spread;
    width = std::min(axis.length, static_cast<int>(std::ceil(2 * radius)) + 1);
    weights.resize(static_cast<size_t>(width) * axis.count);
    std::vector<double> exact(width);
    for (int i = 0; i < axis.count; ++i) {
      const double centre = (static_cast<double>(axis.first + i) + 0.5) * axis.step();
      const auto low = static_cast<int>(std::floor(centre - radius + 0.5));
      const auto high = static_cast<int>(std::floor(centre + radius + 0.5));
      const int start = std::clamp(low, 0, axis.length - width);
      double sum = 0;
      for (int at = start; at < start + width; ++at) {
        sum += exact[at - start] = at >= low && at < high ? response(filter, (at - centre + 0.5) * narrowing) : 0;
      }
      if (sum == 0) sum = exact[0] = 1;  // rounding has put the centre on the very edge of a box filter
      for (int k = 0; k < width; ++k) {
        weights[static_cast<size_t>(i) * width + k] =
            static_cast<int32_t>(std::lround(exact[k] / sum * (1 << kWeightBits)));
      }
      starts[i] = axis.begin + start;
    }
  }
};

uint8_t to_byte(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255)); }

void resample_row(const uint8_t* from, const Taps& taps, uint8_t* to) {
  const int width = taps.width;
  const int32_t* weights = taps.weights.data();
  for (const int start : taps.starts) {
    const uint8_t* pixel = from + size_t{3} * start;
    int32_t red = kHalf;
    int32_t green = kHalf;
    int32_t blue = kHalf;
    for (int k = 0; k < width; ++k, pixel += 3) {
      red += pixel[0] * weights[k];
      green += pixel[1] * weights[k];
      blue += pixel[2] * weights[k];
    }
    *to++ = to_byte(red);
    *to++ = to_byte(green);
    *to++ = to_byte(blue);
    weights += width;
  }
}

/// Filters horizontally, rounds to bytes, and then filters vertically, which gives Pillow's result.
void resample(const Image& from, Axis x, Axis y, Filter filter, bool antialias, Image& to) {
  to.reshape(x.count, y.count);
  const int row_bytes = 3 * x.count;
  if (x.is_copy() && y.is_copy()) {
    for (int i = 0; i < y.count; ++i) {
      std::memcpy(to.row(i), from.row(y.begin + static_cast<int>(y.first) + i) + 3 * (x.begin + x.first), row_bytes);
    }
    return;
  }
  const Taps across(x, filter, antialias);
  const Taps down(y, filter, antialias);
  // A ring buffer of the horizontally filtered rows that one output row needs.
  Image narrow;
  narrow.reshape(x.count, down.width);
  std::vector<int32_t> storage(row_bytes);
  int32_t* sums = storage.data();
  for (int i = 0, ready = 0; i < y.count; ++i) {
    const int start = down.starts[i];
    for (ready = std::max(ready, start); ready < start + down.width; ++ready) {
      resample_row(from.row(ready), across, narrow.row(ready % down.width));
    }
    std::fill_n(sums, row_bytes, kHalf);
    for (int k = 0; k < down.width; ++k) {
      const uint8_t* row = narrow.row((start + k) % down.width);
      const int32_t weight = down.weights[static_cast<size_t>(i) * down.width + k];
#pragma omp simd
      for (int j = 0; j < row_bytes; ++j) sums[j] += row[j] * weight;
    }
    uint8_t* out = to.row(i);
#pragma omp simd
    for (int j = 0; j < row_bytes; ++j) out[j] = to_byte(sums[j]);
  }
}

/// What a picture is scaled to before its centre is cropped.
ImageSize scaled_size(const Image& picture, const Framing& framing) {
  if (framing.centre_crop == 0) return framing.size;
  const auto uncropped = [&](int64_t side) { return static_cast<double>(side) / std::max(framing.centre_crop, 1e-3); };
  if (framing.size.is_square()) {  // torchvision's Resize, and Hugging Face's shortest_edge
    const int64_t cover = std::llround(uncropped(framing.size.height));
    const int shorter = std::min(picture.width, picture.height);
    return {cover * picture.height / shorter, cover * picture.width / shorter};
  }
  // timm's ResizeKeepRatio. The margin keeps a quotient that should be whole from rounding down.
  const auto cover = [&](int64_t side) { return std::floor(uncropped(side) + 1e-9); };
  const double step = std::min(picture.height / cover(framing.size.height), picture.width / cover(framing.size.width));
  return {std::llrint(picture.height / step), std::llrint(picture.width / step)};
}

}  // namespace

void resize(const Image& from, Rectangle part, int width, int height, Image& to, Filter filter, bool antialias) {
  resample(from, {part.x, part.width, width, 0, width}, {part.y, part.height, height, 0, height}, filter, antialias,
           to);
}

void frame(const Image& from, const Framing& framing, Image& to) {
  const auto axis = [&](int length, int64_t scaled, int64_t kept) {
    const double half = static_cast<double>(scaled - kept) / 2;
    const int64_t first = std::llrint(framing.crop_rounding == CropRounding::kDown ? std::floor(half) : half);
    return Axis{0, length, scaled, first, static_cast<int>(kept)};
  };
  const ImageSize scaled = scaled_size(from, framing);
  const Axis x = axis(from.width, scaled.width, framing.size.width);
  const Axis y = axis(from.height, scaled.height, framing.size.height);
  // Pillow shortens a very narrow picture before it filters the rows, and that order shows in the rounding.
  const bool columns_first = from.height > int64_t{100} * from.width && y.scaled < from.height;
  if (!columns_first) return resample(from, x, y, framing.filter, /*antialias=*/true, to);
  Image shortened;
  resample(from, Axis::unchanged(from.width), y, framing.filter, /*antialias=*/true, shortened);
  resample(shortened, x, Axis::unchanged(y.count), framing.filter, /*antialias=*/true, to);
}

void mirror(uint8_t* pixels, int64_t rows, int width) {
  // Reversing the bytes and then swapping red and blue vectorises; reversing three bytes at a time does not.
  const int row_bytes = 3 * width;
  std::vector<uint8_t> storage(row_bytes);
  uint8_t* __restrict reversed = storage.data();
  for (int64_t y = 0; y < rows; ++y) {
    uint8_t* __restrict row = pixels + y * row_bytes;
    for (int i = 0; i < row_bytes; ++i) reversed[i] = row[row_bytes - 1 - i];
    for (int i = 0; i < row_bytes; i += 3) {
      row[i] = reversed[i + 2];
      row[i + 1] = reversed[i + 1];
      row[i + 2] = reversed[i];
    }
  }
}

}  // namespace throng
