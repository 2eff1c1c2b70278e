// Normalising the backbone's input, and dropping activations at random. `first` is the first image's index in the
// global batch, so that an image draws the same random numbers on any rank.
#pragma once

#include <array>

#include "core/buffer.hpp"
#include "core/step_random.hpp"

namespace throng::kernels {

/// out = (pixel / 255 - mean) / deviation. `images` is [images, height x width x 3] RGB in uint8 or fp32, and `out` the
/// same in any float type. `bgr` reverses the output's channels, whose order `mean` and `deviation` follow.
void normalise_pixels(const Buffer& images, std::array<float, 3> mean, std::array<float, 3> deviation, bool bgr,
                      const Buffer& out);

enum class Dropped { kElements, kImages };

/// Dropout or drop path: zeroes a fraction `rate` of `in`, and scales the rest up to keep the mean. `in` and `out` are
/// [images, values] of one float type, and may be the same. Applied to the gradient, it is its own backward pass.
void drop(const Buffer& in, Dropped what, double rate, StepRandom random, int64_t first, const Buffer& out);

enum class Distribution { kUniform, kNormal };

/// Fills `out`, fp32, with the numbers of a table from `first` on: in [0, 1), or with mean 0 and deviation 1.
void draw(Distribution distribution, StepRandom random, int64_t first, const Buffer& out);

/// Fills `kept`, [images, count] int64, with distinct random tokens of each image, as indices into [images x tokens].
void choose_tokens(int64_t tokens, StepRandom random, int64_t first, const Buffer& kept);

}  // namespace throng::kernels
