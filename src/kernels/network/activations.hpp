// The backbone's input, and what it drops at random. A row is an image; `first` is the first one's place in the global
// batch, so that an image meets the same fate on any rank.
#pragma once

#include <array>

#include "core/buffer.hpp"
#include "core/random.hpp"

namespace throng::kernels {

/// out = (pixel / 255 - mean) / deviation, for HWC RGB `images` in uint8 or fp32. With `bgr` the output's channels,
/// which `mean` and `deviation` follow, are reversed.
void normalise_pixels(const Buffer& images, std::array<float, 3> mean, std::array<float, 3> deviation, bool bgr,
                      const Buffer& out);

enum class Dropped { kElements, kImages };

/// Sets `rate` of `in` to zero, and scales the rest up to keep the mean. It is its own backward pass.
void drop(const Buffer& in, Dropped what, double rate, Random random, int64_t first, const Buffer& out);

/// Each row of `kept` (int64) receives different ones of its image's `tokens`, as indices into all the rows' tokens.
void choose_tokens(int64_t tokens, Random random, int64_t first, const Buffer& kept);

}  // namespace throng::kernels
