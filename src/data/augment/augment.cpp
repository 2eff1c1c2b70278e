#include "data/augment/augment.hpp"

#include <algorithm>
#include <cmath>

namespace throng {
namespace {

/// Each augmentation has its own stream of random numbers, so that turning one on does not change the others.
enum Draw { kResizedCrop, kCrop, kLowResolution, kColour, kFlip, kDraws };

constexpr double kLargestAspect = 4.0 / 3;

int rounded(double value) { return static_cast<int>(std::lrint(value)); }

int grey_of(const uint8_t* pixel) { return (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16; }

uint8_t blend(int from, int to, float factor) {
  return static_cast<uint8_t>(
      std::clamp(static_cast<int>(static_cast<float>(from) + factor * static_cast<float>(to - from)), 0, 255));
}

void jitter_colour(Image& image, Random random) {
  const Permutation order(3, random.fork(3));
  for (int i = 0; i < 3; ++i) change_colour(image, static_cast<ColourChange>(order(i)), random.uniform(i, 0.5F, 1.5F));
}

}  // namespace

Rectangle random_rectangle(int width, int height, double least_area, ImageSize shape, Random random) {
  const double usual_aspect = static_cast<double>(shape.width) / static_cast<double>(shape.height);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const Random draw = random.fork(attempt);
    const double area = 1.0 * width * height * draw.uniform(0, static_cast<float>(least_area), 1);
    const double aspect = usual_aspect * std::pow(kLargestAspect, draw.uniform(1, -1, 1));
    const int wide = rounded(std::sqrt(area * aspect));
    const int high = rounded(std::sqrt(area / aspect));
    if (wide > 0 && wide <= width && high > 0 && high <= height) {
      return {static_cast<int>(draw.below(2, width - wide + 1)), static_cast<int>(draw.below(3, height - high + 1)),
              wide, high};
    }
  }
  const int wide = rounded(std::clamp(height * kLargestAspect * usual_aspect, 1.0, 1.0 * width));
  const int high = rounded(std::clamp(width * kLargestAspect / usual_aspect, 1.0, 1.0 * height));
  return {(width - wide) / 2, (height - high) / 2, wide, high};
}

void blacken_outside(Image& image, Rectangle kept) {
  std::fill(image.row(0), image.row(kept.y), 0);
  for (int y = kept.y; y < kept.y + kept.height; ++y) {
    std::fill_n(image.row(y), 3 * kept.x, 0);
    std::fill(image.row(y) + 3 * (kept.x + kept.width), image.row(y + 1), 0);
  }
  std::fill(image.row(kept.y + kept.height), image.row(image.height), 0);
}

void lower_resolution(Image& image, Random random, Image& scratch) {
  const double factor = random.uniform(0, 0.2F, 1);
  const auto shrunk = [factor](int length) { return std::max(1, static_cast<int>(factor * length)); };
  const auto filter = [random](int draw) { return static_cast<Filter>(random.below(draw, 5)); };
  const Rectangle whole{0, 0, image.width, image.height};
  // No antialiasing, because AdaFace resizes with OpenCV, which has none.
  resize(image, whole, shrunk(whole.width), shrunk(whole.height), scratch, filter(1), false);
  resize(scratch, {0, 0, scratch.width, scratch.height}, whole.width, whole.height, image, filter(2), false);
}

void change_colour(Image& image, ColourChange change, float factor) {
  uint8_t* pixels = image.pixels.data();
  const int64_t count = int64_t{image.width} * image.height;
  if (change == ColourChange::kSaturation) {
    for (int64_t i = 0; i < 3 * count; i += 3) {
      const int grey = grey_of(pixels + i);
      for (int colour = 0; colour < 3; ++colour) pixels[i + colour] = blend(grey, pixels[i + colour], factor);
    }
    return;
  }
  int64_t sum = 0;
  if (change == ColourChange::kContrast) {
    for (int64_t i = 0; i < count; ++i) sum += grey_of(pixels + 3 * i);
  }
  const auto neutral = static_cast<int>((sum + count / 2) / count);
  for (int64_t i = 0; i < 3 * count; ++i) pixels[i] = blend(neutral, pixels[i], factor);
}

Image& InputMaker::framed(const Framing& framing) {
  if (ImageSize{picture_.height, picture_.width} == framing.size && framing.centre_crop == 0) return picture_;
  frame(picture_, framing, input_);
  return input_;
}

const Image& InputMaker::plain(Bytes encoded, const Framing& framing) {
  decode_image(encoded, picture_);
  return framed(framing);
}

const Image& InputMaker::augmented(Bytes encoded, const Framing& framing, const AugmentSettings& chances,
                                   Random random) {
  const auto happens = [random](Draw draw, double chance) { return random.uniform(kDraws + draw) < chance; };
  decode_image(encoded, picture_);
  const bool zooms = happens(kResizedCrop, chances.resized_crop);
  if (zooms) {
    const Rectangle part = random_rectangle(picture_.width, picture_.height, chances.resized_crop_min_area,
                                            framing.size, random.fork(kResizedCrop));
    resize(picture_, part, static_cast<int>(framing.size.width), static_cast<int>(framing.size.height), input_,
           framing.filter);
  }
  Image& image = zooms ? input_ : framed(framing);
  if (happens(kCrop, chances.crop)) {
    blacken_outside(image, random_rectangle(image.width, image.height, 0.2, framing.size, random.fork(kCrop)));
  }
  if (happens(kLowResolution, chances.low_res)) lower_resolution(image, random.fork(kLowResolution), scratch_);
  if (happens(kColour, chances.colour)) jitter_colour(image, random.fork(kColour));
  if (happens(kFlip, chances.flip)) mirror(image);
  return image;
}

}  // namespace throng
