#include "data/augment/transform.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "data/augment/taps.hpp"

namespace throng {
namespace {

/// Writes kLanes weighted sums of bytes. `term(k)` points to the kLanes bytes that have weights[k].
template <int kLanes, class Term>
void sum_weighted(Term term, const int32_t* weights, int terms, uint8_t* out) {
  std::array<int32_t, kLanes> sums;
  sums.fill(1 << (kWeightBits - 1));
  for (int k = 0; k < terms; ++k) {
    const uint8_t* bytes = term(k);
    const int32_t weight = weights[k];
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += bytes[lane] * weight;
  }
#pragma omp simd
  for (int lane = 0; lane < kLanes; ++lane)
    out[lane] = static_cast<uint8_t>(std::clamp(sums[lane] >> kWeightBits, 0, 255));
}

/// A picture's rows, filtered horizontally. It holds only the latest ones, in a ring.
///
/// The three colours of one pixel are too few to fill a vector. So four rows are filtered together, with a byte of
/// each in one word: then a pixel of all four is twelve bytes side by side, which have the same weights.
class FilteredRows {
 public:
  /// Rows can be read this many bytes at a time, beyond their end.
  static constexpr int kBlock = 64;

  /// `held` rows are asked for at a time.
  FilteredRows(const Image& from, const Taps& taps, int held)
      : from_(from),
        taps_(taps),
        row_bytes_(3 * static_cast<int>(taps.starts.size())),
        slots_(held + kTogether - 1),
        ring_(static_cast<size_t>(slots_) * row_bytes_ + kBlock),
        // The spare word is for the four lanes beyond the last pixel.
        words_(size_t{3} * (taps.starts.back() + taps.width - taps.starts.front()) + 1),
        filtered_words_(row_bytes_ + 1) {}

  /// Points `rows` at the rows from `first` on. `first` must not fall from one call to the next.
  void fetch(int first, std::span<const uint8_t*> rows) {
    const int end = first + static_cast<int>(rows.size());
    for (ready_ = std::max(ready_, first); ready_ < end; ready_ += kTogether) filter_from(ready_);
    for (int y = first; y < end; ++y) rows[y - first] = slot_of(y);
  }

 private:
  static constexpr int kTogether = 4;

  uint8_t* slot_of(int y) { return ring_.data() + static_cast<size_t>(y % slots_) * row_bytes_; }

  void filter_from(int y) {
    interleave(y);
    const auto* pixels = reinterpret_cast<const uint8_t*>(words_.data());
    auto* out = reinterpret_cast<uint8_t*>(filtered_words_.data());
    constexpr size_t kPixelBytes = 3 * kTogether;
    const int left = taps_.starts.front();
    const int width = taps_.width;
    const int32_t* weights = taps_.weights.data();
    for (const int start : taps_.starts) {
      const uint8_t* first = pixels + kPixelBytes * (start - left);
      sum_weighted<16>([first](int k) { return first + kPixelBytes * k; }, weights, width, out);
      weights += width;
      out += kPixelBytes;
    }
    separate(y);
  }

  void interleave(int y) {
    const auto row = [&](int i) { return from_.row(std::min(y + i, from_.height - 1)) + 3 * taps_.starts.front(); };
    const uint8_t *a = row(0), *b = row(1), *c = row(2), *d = row(3);
    uint32_t* words = words_.data();
    const size_t count = words_.size() - 1;
#pragma omp simd
    for (size_t j = 0; j < count; ++j) words[j] = a[j] | b[j] << 8 | c[j] << 16 | static_cast<uint32_t>(d[j]) << 24;
  }

  void separate(int y) {
    uint8_t *a = slot_of(y), *b = slot_of(y + 1), *c = slot_of(y + 2), *d = slot_of(y + 3);
    const uint32_t* words = filtered_words_.data();
    const int count = row_bytes_;
#pragma omp simd
    for (int j = 0; j < count; ++j) {
      const uint32_t word = words[j];
      a[j] = static_cast<uint8_t>(word);
      b[j] = static_cast<uint8_t>(word >> 8);
      c[j] = static_cast<uint8_t>(word >> 16);
      d[j] = static_cast<uint8_t>(word >> 24);
    }
  }

  const Image& from_;
  const Taps& taps_;
  int row_bytes_;
  int slots_;
  int ready_ = 0;                         ///< the row after the last one that was filtered
  std::vector<uint8_t> ring_;             ///< [slots, row_bytes]
  std::vector<uint32_t> words_;           ///< [input pixels under the taps, 3]
  std::vector<uint32_t> filtered_words_;  ///< [output pixels, 3]
};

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
  const Taps across = taps_for(x, filter, antialias);
  const Taps down = y == x ? across : taps_for(y, filter, antialias);
  FilteredRows filtered(from, across, down.width);
  constexpr int kBlock = FilteredRows::kBlock;
  std::vector<const uint8_t*> rows(down.width);
  std::vector<uint8_t> blocks(row_bytes + kBlock);
  for (int i = 0; i < y.count; ++i) {
    filtered.fetch(down.starts[i], rows);
    for (int j = 0; j < row_bytes; j += kBlock) {
      sum_weighted<kBlock>([&](int k) { return rows[k] + j; }, down.weights_of(i), down.width, blocks.data() + j);
    }
    std::memcpy(to.row(i), blocks.data(), row_bytes);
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
