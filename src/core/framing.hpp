// How a picture of any size becomes a network's input. Decks, models and the loader all speak of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace throng {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  static constexpr ImageSize square(int64_t side) { return {side, side}; }

  int64_t pixels() const { return height * width; }
  /// As RGB in uint8.
  int64_t bytes() const { return 3 * pixels(); }
  bool is_square() const { return height == width; }
  bool operator==(const ImageSize&) const = default;
};

/// For messages, with the height first: "256 x 128".
inline std::string format_as(ImageSize size) {
  return std::to_string(size.height) + " x " + std::to_string(size.width);
}

constexpr int64_t kLargestInputSide = 4096;

/// As decks, metadata and JSON have it: "112" for a square, and otherwise "[256, 128]".
std::string to_setting(ImageSize size);

/// Reads "112", "[256, 128]", "256,128" and "256x128", with the height first. Nothing for other text, or for a side
/// outside [1, kLargestInputSide].
std::optional<ImageSize> parse_image_size(std::string_view text);

enum class Filter { kNearest, kLinear, kArea, kCubic, kLanczos };

/// The names of Filter's values, in order. They are Pillow's.
inline std::vector<std::string> filter_names() { return {"nearest", "bilinear", "box", "bicubic", "lanczos"}; }

/// Where a centre crop starts if an odd number of pixels is cut off: torchvision rounds the half to the even
/// neighbour, and Hugging Face's processors round it down.
enum class CropRounding { kEven, kDown };

inline std::vector<std::string> crop_rounding_names() { return {"even", "down"}; }

std::string name_of(Filter filter);
std::string name_of(CropRounding rounding);
/// Nothing for an unknown name.
std::optional<Filter> filter_named(std::string_view name);
std::optional<CropRounding> crop_rounding_named(std::string_view name);

struct Framing {
  ImageSize size{112, 112};
  /// With 0, the whole picture is stretched. Otherwise it keeps its shape and is scaled to cover size / centre_crop,
  /// and its centre is cropped: 0.875 is ImageNet's "resize to 256, crop 224". The sides to cover are rounded to the
  /// nearest pixel for a square, and otherwise down, as in timm.
  double centre_crop = 0;
  Filter filter = Filter::kLinear;
  CropRounding crop_rounding = CropRounding::kEven;

  bool operator==(const Framing&) const = default;
};

}  // namespace throng
