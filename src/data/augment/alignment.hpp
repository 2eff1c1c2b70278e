// Aligning a face by five landmarks, as insightface does.
#pragma once

#include <array>

#include "formats/images/image.hpp"

namespace throng {

/// [5, 2] x and y in pixels of the eyes, the nose and the mouth's corners. Of a pair, the image's left is first.
using Landmarks = std::array<float, 10>;

constexpr int kAlignedSize = 112;
constexpr Landmarks kStandardLandmarks{38.2946F, 51.6963F, 73.5318F, 51.5014F, 56.0252F,
                                       71.7366F, 41.5493F, 92.3655F, 70.7299F, 92.2041F};

/// How well landmarks make a face, once the best similarity transform has taken them to the standard ones.
struct TemplateFit {
  double misfit = 0;    ///< the root mean square of the five distances, in the aligned face's pixels: from 0 to 23
  double rotation = 0;  ///< of that transform, in degrees from 0 to 180
};

/// A frontal face has a misfit of a few pixels and a profile about 15. Landmarks that are misread have more.
constexpr double kMostMisfit = 18;

TemplateFit fit_to_template(const Landmarks& landmarks);

/// Refuses landmarks that cannot be a face's in this picture, with an InputError that gives only the reason.
void require_face_within(const Image& picture, const Landmarks& landmarks);

/// Warps to 112 x 112 by the least-squares similarity transform from `landmarks` to the standard ones: bilinear, and
/// black outside the picture. If there is no such transform, throws an InputError that gives only the reason.
Image align_face(const Image& picture, const Landmarks& landmarks);

}  // namespace throng
