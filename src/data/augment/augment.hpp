// From an encoded image to a network's input.
#pragma once

#include "config/data_keys.hpp"
#include "core/random.hpp"
#include "data/augment/transform.hpp"

namespace throng {

/// As torchvision's RandomResizedCrop picks one: `least_area` to all of the picture, with an aspect of 3/4 to 4/3.
Rectangle random_rectangle(int width, int height, double least_area, Random random);

/// AdaFace's three augmentations.
void blacken_outside(Image& image, Rectangle kept);
void lower_resolution(Image& image, Random random, Image& scratch);
enum class ColourChange { kBrightness, kContrast, kSaturation };
/// As Pillow's ImageEnhance does it: a factor of 1 changes nothing.
void change_colour(Image& image, ColourChange change, float factor);

/// One thread's tool, which keeps its memory from image to image. What it returns is valid until the next call.
class InputMaker {
 public:
  const Image& plain(Bytes encoded, Framing framing);
  /// The result is a function of the arguments alone.
  const Image& augmented(Bytes encoded, Framing framing, const AugmentSettings& chances, Random random);

 private:
  Image& framed(Framing framing);

  Image picture_;
  Image input_;
  Image scratch_;
};

}  // namespace throng
