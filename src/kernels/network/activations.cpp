#include "kernels/network/activations.hpp"

#include "kernels/launch.hpp"

namespace throng::kernels {
namespace {

struct ChannelMap {
  float gain;
  float offset;

  bool operator==(const ChannelMap&) const = default;
};

/// The mapped pixel, rounded to the nearest T. For bf16 that is much of the work, so it leaves out two of narrow()'s
/// cases: no byte becomes a NaN, and a tie goes away from zero.
template <class T, class Pixel>
KOKKOS_FORCEINLINE_FUNCTION T mapped(Pixel pixel, float gain, float offset) {
  const float value = static_cast<float>(pixel) * gain + offset;
  if constexpr (std::is_same_v<Pixel, uint8_t> && std::is_same_v<T, BFloat16>) {
    return static_cast<T>((reinterpret_bits<uint32_t>(value) + 0x8000U) >> 16);
  } else {
    return narrow<T>(value);
  }
}

template <class Pixel, class T>
void normalise_pixels_as(const Buffer& images, const std::array<ChannelMap, 3>& maps, bool bgr, T* out) {
  const Pixel* pixels = images.as<Pixel>();
  const ChannelMap first = maps[0];
  const ChannelMap middle = maps[1];
  const ChannelMap last = maps[2];
  if (bgr) {
    return for_each(
        "backbone: swapped input", images.size() / 3, KOKKOS_LAMBDA(int64_t i) {
          out[3 * i] = mapped<T>(pixels[3 * i + 2], first.gain, first.offset);
          out[3 * i + 1] = mapped<T>(pixels[3 * i + 1], middle.gain, middle.offset);
          out[3 * i + 2] = mapped<T>(pixels[3 * i], last.gain, last.offset);
        });
  }
  // The channels keep their order, so the loop runs over single values and needs no vector shuffles.
  constexpr int64_t kPiece = 3 * 1024;
  const int64_t total = images.size();
  const bool alike = first == middle && first == last;
  for_each_row(
      "backbone: input", ceil_div(total, kPiece), KOKKOS_LAMBDA(const Lanes& lanes, int64_t piece) {
        const Pixel* from = pixels + piece * kPiece;
        T* to = out + piece * kPiece;
        const int count = static_cast<int>(smaller(total - piece * kPiece, +kPiece));
        const ChannelMap red = first, green = middle, blue = last;
        if (alike) return lanes.each(count, [&](int j) { to[j] = mapped<T>(from[j], red.gain, red.offset); });
        lanes.each(count, [&](int j) {
          const int channel = j % 3;
          const float gain = channel == 0 ? +red.gain : (channel == 1 ? +green.gain : +blue.gain);
          const float offset = channel == 0 ? +red.offset : (channel == 1 ? +green.offset : +blue.offset);
          to[j] = mapped<T>(from[j], gain, offset);
        });
      });
}

template <class T>
void drop_as(const Buffer& in, Dropped what, float rate, StepRandom random, int64_t first, T* out) {
  constexpr int64_t kPiece = 2048;
  const T* x = in.as<T>();
  const int64_t width = in.columns;
  const int64_t pieces = ceil_div(width, kPiece);
  const float gain = 1 / (1 - rate);
  const bool whole = what == Dropped::kImages;
  for_each_row(
      "backbone: drop", in.rows * pieces, KOKKOS_LAMBDA(const Lanes& lanes, int64_t piece) {
        const int64_t row = piece / pieces;
        const int64_t column = piece % pieces * kPiece;
        const int64_t start = row * width + column;
        const int count = static_cast<int>(smaller(width - column, +kPiece));
        const Random mine = random.table().fork(first + row);
        const auto factor = [&](int64_t index) { return mine.uniform(index) < rate ? 0.0F : gain; };
        if (whole) {
          const float common = factor(0);
          lanes.each(count, [&](int j) { out[start + j] = narrow<T>(widen(x[start + j]) * common); });
        } else {
          lanes.each(count, [&](int j) { out[start + j] = narrow<T>(widen(x[start + j]) * factor(column + j)); });
        }
      });
}

}  // namespace

void normalise_pixels(const Buffer& images, std::array<float, 3> mean, std::array<float, 3> deviation, bool bgr,
                      const Buffer& out) {
  std::array<ChannelMap, 3> maps{};
  for (size_t c = 0; c < 3; ++c) maps[c] = {1 / (255 * deviation[c]), -mean[c] / deviation[c]};
  with_float_type(out.type, [&]<class T>(T) {
    if (images.type == DType::kUInt8) return normalise_pixels_as<uint8_t>(images, maps, bgr, out.as<T>());
    normalise_pixels_as<float>(images, maps, bgr, out.as<T>());
  });
}

void drop(const Buffer& in, Dropped what, double rate, StepRandom random, int64_t first, const Buffer& out) {
  with_float_type(in.type,
                  [&]<class T>(T) { drop_as(in, what, static_cast<float>(rate), random, first, out.as<T>()); });
}

void draw(Distribution distribution, StepRandom random, int64_t first, const Buffer& out) {
  constexpr int64_t kPiece = 2048;
  float* numbers = out.as<float>();
  const int64_t total = out.size();
  const bool is_normal = distribution == Distribution::kNormal;
  for_each_row(
      "backbone: draw", ceil_div(total, kPiece), KOKKOS_LAMBDA(const Lanes& lanes, int64_t piece) {
        const int64_t start = piece * kPiece;
        const int count = static_cast<int>(smaller(total - start, +kPiece));
        const Random table = random.table();
        if (is_normal) return lanes.each(count, [&](int j) { numbers[start + j] = table.normal(first + start + j); });
        lanes.each(count, [&](int j) { numbers[start + j] = table.uniform(first + start + j); });
      });
}

void choose_tokens(int64_t tokens, StepRandom random, int64_t first, const Buffer& kept) {
  const Matrix<int64_t> chosen = matrix<int64_t>(kept);
  const int64_t count = kept.columns;
  // Sorts an image's tokens by a random key, by counting the lower keys. No two are equal: the hash is a bijection.
  for_each(
      "backbone: choose tokens", kept.rows * tokens, KOKKOS_LAMBDA(int64_t index) {
        const Random mine = random.table().fork(first + index / tokens);
        const uint64_t own = mine.bits(index % tokens);
        int64_t place = 0;
        for (int64_t other = 0; other < tokens; ++other) place += mine.bits(other) < own ? 1 : 0;
        if (place < count) chosen(index / tokens, place) = index;
      });
}

}  // namespace throng::kernels
