// Aligning a face by five landmarks, as insightface does.
#pragma once

#include <array>

#include "formats/images/image.hpp"

namespace throng {

/// x and y in pixels of the eyes, the nose and the corners of the mouth, the picture's left one first.
using Landmarks = std::array<float, 10>;

constexpr int kAlignedSize = 112;
constexpr Landmarks kStandardLandmarks{38.2946F, 51.6963F, 73.5318F, 51.5014F, 56.0252F,
                                       71.7366F, 41.5493F, 92.3655F, 70.7299F, 92.2041F};

/// Warps by the least-squares similarity from `landmarks` to the standard ones, to 112 x 112: bilinear, and black
/// outside the picture. Throws an InputError with the bare reason if the landmarks define no such map.
Image align_face(const Image& picture, const Landmarks& landmarks);

}  // namespace throng
