// The transforms of Winograd's F(4 x 4, 3 x 3), which does a 3 x 3 convolution of stride 1 and padding 1 in a quarter
// of the multiplications (Lavin and Gray, 2016). Each of a tile's 36 planes is then one matrix product. For CPUs: a
// GPU's library does the same by itself.
#pragma once

#include "core/buffer.hpp"

namespace throng::kernels::winograd {

constexpr int kTile = 4;
constexpr int kPlanes = 36;

/// Some tiles of channels-last images, numbered image by image and row by row.
struct Tiles {
  Buffer pixels;  ///< (images x height x width, channels), of any float type
  int64_t height;
  int64_t width;
  Range chosen;
};

constexpr int64_t tiles_of_image(int64_t height, int64_t width) {
  return ceil_div(height, kTile) * ceil_div(width, kTile);
}

// `planes` is fp32, (36 x tiles, channels).
void transform_input(const Tiles& input, Buffer planes);
void transform_output(Buffer planes, const Tiles& output);
/// The transpose of transform_output().
void transform_output_gradient(const Tiles& gradient, Buffer planes);

// `filters` is fp32, (outputs, 3 x 3 x inputs), and `planes` (36 x outputs, inputs).
/// `turned` turns each filter half round, as the input's gradient needs.
void transform_filters(Buffer filters, bool turned, Buffer planes);
/// The transpose of transform_filters(), added to `filters`.
void add_filter_gradient(Buffer planes, Buffer filters);

}  // namespace throng::kernels::winograd
