#include "data/augment/augment.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "formats/images/jpeg_into.hpp"

namespace throng {
namespace {

/// Each augmentation has its own stream of random numbers, so that turning one on does not change the others.
enum Draw { kResizedCrop, kCrop, kLowResolution, kColour, kFlip, kDraws };
/// Those take the first 2 x kDraws numbers: one each for its stream, and one for whether it happens.
constexpr int kEraseStream = 2 * kDraws;
constexpr int kEraseChance = kEraseStream + 1;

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

/// The augmentations that one sample gets.
struct Chosen {
  bool resized_crop = false, crop = false, low_res = false, colour = false, flip = false, erase = false;

  bool operator==(const Chosen&) const = default;
};

Chosen choose_augmentations(const AugmentSettings& chances, Random random) {
  const auto happens = [&](Draw draw, double chance) { return random.uniform(kDraws + draw) < chance; };
  return {.resized_crop = happens(kResizedCrop, chances.resized_crop),
          .crop = happens(kCrop, chances.crop),
          .low_res = happens(kLowResolution, chances.low_res),
          .colour = happens(kColour, chances.colour),
          .flip = happens(kFlip, chances.flip),
          .erase = random.uniform(kEraseChance) < chances.erase};
}

void resize_to(const Image& from, Rectangle part, ImageSize size, Filter filter, Image& to) {
  resize(from, part, static_cast<int>(size.width), static_cast<int>(size.height), to, filter);
}

ImageSize size_that_covers(ImageSize size, std::span<const View> views) {
  for (const View& view : views)
    size = {std::max(size.height, view.size.height), std::max(size.width, view.size.width)};
  return size;
}

/// Shows in `view` the part of the picture that `framing` shows.
void frame_alike(const Image& from, const Framing& framing, const View& view, Image& to) {
  const ImageSize shape = framing.size;
  if (framing.centre_crop == 0 || shape.height * view.size.width == shape.width * view.size.height) {
    return frame(from, {view.size, framing.centre_crop, view.filter, framing.crop_rounding}, to);
  }
  // A centre crop in the view's own shape would show another part.
  const double aspect = static_cast<double>(shape.width) / static_cast<double>(shape.height);
  const double height = framing.centre_crop * std::min(1.0 * from.height, from.width / aspect);
  const int high = std::clamp(rounded(height), 1, from.height);
  const int wide = std::clamp(rounded(height * aspect), 1, from.width);
  resize_to(from, {(from.width - wide) / 2, (from.height - high) / 2, wide, high}, view.size, view.filter, to);
}

/// The part of `image` that `part` is of an image of `size`.
Rectangle same_part(Rectangle part, ImageSize size, const Image& image) {
  const auto column = [&](int x) { return rounded(1.0 * x * image.width / static_cast<double>(size.width)); };
  const auto row = [&](int y) { return rounded(1.0 * y * image.height / static_cast<double>(size.height)); };
  return {column(part.x), row(part.y), column(part.x + part.width) - column(part.x),
          row(part.y + part.height) - row(part.y)};
}

/// Fills a rectangle with noise. Both are drawn for an input of `size`, so that a view of another size shows the same.
void erase_rectangle(Image& image, ImageSize size, Random random) {
  const Rectangle part = same_part(rectangle_to_erase(size, random.fork(0)), size, image);
  const Random noise = random.fork(1);
  for (int y = part.y; y < part.y + part.height; ++y) {
    for (int x = part.x; x < part.x + part.width; ++x) {
      const uint64_t bits = noise.bits(y * size.height / image.height * size.width + x * size.width / image.width);
      for (int colour = 0; colour < 3; ++colour)
        image.row(y)[3 * x + colour] = static_cast<uint8_t>(bits >> (8 * colour));
    }
  }
}

/// The augmentations that follow the resizing, as they are drawn for an input of `size`.
void alter(Image& image, ImageSize size, Chosen chosen, Random random, Image& scratch) {
  if (chosen.crop) {
    const Rectangle kept =
        random_rectangle(static_cast<int>(size.width), static_cast<int>(size.height), 0.2, size, random.fork(kCrop));
    blacken_outside(image, same_part(kept, size, image));
  }
  if (chosen.low_res) lower_resolution(image, random.fork(kLowResolution), scratch);
  if (chosen.colour) jitter_colour(image, random.fork(kColour));
  if (chosen.flip) mirror(image);
  if (chosen.erase) erase_rectangle(image, size, random.fork(kEraseStream));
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

Rectangle rectangle_to_erase(ImageSize size, Random random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const Random draw = random.fork(attempt);
    const double area = static_cast<double>(size.pixels()) * draw.uniform(0, 0.02F, 0.33F);
    const double aspect = 0.3 * std::pow(3.3 / 0.3, draw.uniform(1));
    const int wide = rounded(std::sqrt(area / aspect));
    const int high = rounded(std::sqrt(area * aspect));
    if (wide >= size.width || high >= size.height) continue;
    return {static_cast<int>(draw.below(2, size.width - wide + 1)),
            static_cast<int>(draw.below(3, size.height - high + 1)), wide, high};
  }
  return {};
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

const Image& InputMaker::augmented(Bytes encoded, const Framing& framing, const AugmentSettings& chances, Random random,
                                   std::span<const View> views) {
  const Chosen chosen = choose_augmentations(chances, random);
  std::optional<Rectangle> zoomed;
  if (chosen.resized_crop) {
    const auto choose = [&](int width, int height) {
      return random_rectangle(width, height, chances.resized_crop_min_area, framing.size, random.fork(kResizedCrop));
    };
    std::optional<ImageSize> least_size;
    if (chances.reduced_decoding) least_size = size_that_covers(framing.size, views);
    zoomed = decode_part(encoded, choose, least_size, picture_);
    resize_to(picture_, *zoomed, framing.size, framing.filter, input_);
  } else {
    decode_image(encoded, picture_);
  }
  // The views come first, since the input may be the decoded picture itself, which is then changed in place.
  views_.resize(views.size());
  for (size_t i = 0; i < views.size(); ++i) {
    zoomed ? resize_to(picture_, *zoomed, views[i].size, views[i].filter, views_[i])
           : frame_alike(picture_, framing, views[i], views_[i]);
    alter(views_[i], framing.size, chosen, random, scratch_);
  }
  Image& image = zoomed ? input_ : framed(framing);
  alter(image, framing.size, chosen, random, scratch_);
  return image;
}

void InputMaker::plain_into(uint8_t* out, Bytes encoded, const Framing& framing) {
  if (framing.centre_crop == 0 && decode_jpeg_into(encoded, framing.size, /*mirrored=*/false, out)) return;
  std::ranges::copy(plain(encoded, framing).pixels, out);
}

void InputMaker::augmented_into(uint8_t* out, Bytes encoded, const Framing& framing, const AugmentSettings& chances,
                                Random random, std::span<const View> views) {
  const Chosen chosen = choose_augmentations(chances, random);
  const bool only_decodes = framing.centre_crop == 0 && views.empty() && chosen == Chosen{.flip = chosen.flip};
  if (only_decodes && decode_jpeg_into(encoded, framing.size, chosen.flip, out)) return;
  std::ranges::copy(augmented(encoded, framing, chances, random, views).pixels, out);
}

}  // namespace throng
