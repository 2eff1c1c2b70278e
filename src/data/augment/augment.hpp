// Turns an encoded image into a network's input, with or without augmentation.
#pragma once

#include <span>
#include <vector>

#include "config/data_keys.hpp"
#include "core/random.hpp"
#include "data/augment/transform.hpp"
#include "data/batch.hpp"

namespace throng {

/// Picks a crop as torchvision's RandomResizedCrop does: `least_area` to 1 of the area, at 3/4 to 4/3 of the aspect of
/// `shape`.
Rectangle random_rectangle(int width, int height, double least_area, ImageSize shape, Random random);

/// These three functions are AdaFace's augmentations: cropping, low resolution and colour jitter.
void blacken_outside(Image& image, Rectangle kept);
void lower_resolution(Image& image, Random random, Image& scratch);
enum class ColourChange { kBrightness, kContrast, kSaturation };
/// Works as Pillow's ImageEnhance does, so a factor of 1 changes nothing.
void change_colour(Image& image, ColourChange change, float factor);

/// Picks what to erase from an input of `size`, as torchvision's RandomErasing does: 0.02 to 0.33 of the area, with a
/// height of 0.3 to 3.3 times the width. It is empty if ten attempts do not fit.
Rectangle rectangle_to_erase(ImageSize size, Random random);

/// Decodes and resizes images for one thread, reusing its memory. What it returns is valid until the next call.
class InputMaker {
 public:
  const Image& plain(Bytes encoded, const Framing& framing);
  /// `chances` holds each augmentation's probability. The result depends on the arguments alone.
  const Image& augmented(Bytes encoded, const Framing& framing, const AugmentSettings& chances, Random random,
                         std::span<const View> views = {});
  /// These two write the same pixels to `out`, [height, width, 3] uint8. A JPEG that needs nothing but a flip is
  /// decoded straight into it.
  void plain_into(uint8_t* out, Bytes encoded, const Framing& framing);
  void augmented_into(uint8_t* out, Bytes encoded, const Framing& framing, const AugmentSettings& chances,
                      Random random, std::span<const View> views = {});
  /// The same picture for each of the `views` of the last augmented().
  const std::vector<Image>& views() const { return views_; }

 private:
  Image& framed(const Framing& framing);

  Image picture_;  ///< as decoded
  Image input_;    ///< at the network's input size
  std::vector<Image> views_;
  Image scratch_;
};

}  // namespace throng
