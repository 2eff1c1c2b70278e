#include "data/augment/alignment.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "core/error.hpp"

namespace throng {
namespace {

/// A point is a complex number, since a similarity transform without reflection is then z -> a z + b.
using Point = std::complex<double>;

Point point(const Landmarks& landmarks, size_t index) { return {landmarks[2 * index], landmarks[2 * index + 1]}; }

Point centroid(const Landmarks& landmarks) {
  Point sum;
  for (size_t i = 0; i < 5; ++i) sum += point(landmarks, i);
  return sum / 5.0;
}

void sample_bilinear(const Image& picture, Point at, uint8_t* pixel) {
  std::array<double, 3> sum{};
  if (at.real() > -1 && at.real() < picture.width && at.imag() > -1 && at.imag() < picture.height) {
    const auto left = static_cast<int>(std::floor(at.real()));
    const auto top = static_cast<int>(std::floor(at.imag()));
    for (int y = std::max(top, 0); y <= std::min(top + 1, picture.height - 1); ++y) {
      for (int x = std::max(left, 0); x <= std::min(left + 1, picture.width - 1); ++x) {
        const double weight = (1 - std::abs(at.real() - x)) * (1 - std::abs(at.imag() - y));
        for (int colour = 0; colour < 3; ++colour) sum[colour] += weight * picture.row(y)[3 * x + colour];
      }
    }
  }
  for (int colour = 0; colour < 3; ++colour) pixel[colour] = static_cast<uint8_t>(std::lrint(sum[colour]));
}

/// The sum over the five points of (to - its centroid) x conj(from - its centroid).
Point covariance_of(const Landmarks& to, const Landmarks& from) {
  const Point to_centre = centroid(to);
  const Point from_centre = centroid(from);
  Point sum;
  for (size_t i = 0; i < 5; ++i) sum += (point(to, i) - to_centre) * std::conj(point(from, i) - from_centre);
  return sum;
}

double variance_of(const Landmarks& landmarks) { return covariance_of(landmarks, landmarks).real(); }

}  // namespace

TemplateFit fit_to_template(const Landmarks& landmarks) {
  const Point covariance = covariance_of(kStandardLandmarks, landmarks);
  const double variance = variance_of(landmarks);
  const bool has_fit = std::isfinite(variance) && variance > 0;
  const double explained = has_fit ? std::norm(covariance) / variance : 0;
  return {std::sqrt(std::max(variance_of(kStandardLandmarks) - explained, 0.0) / 5),
          has_fit ? std::abs(std::arg(covariance)) * 180 / std::numbers::pi : 0};
}

void require_face_within(const Image& picture, const Landmarks& landmarks) {
  const Point centre = centroid(landmarks);
  if (variance_of(landmarks) < 5) {
    throw InputError("its five landmarks coincide, to within a pixel; give them in pixels, not as fractions");
  }
  if (centre.real() < 0 || centre.real() > picture.width || centre.imag() < 0 || centre.imag() > picture.height) {
    throw InputError("its landmarks lie outside it; they may be those of a larger picture");
  }
}

Image align_face(const Image& picture, const Landmarks& landmarks) {
  const Point centre = centroid(landmarks);
  const Point standard_centre = centroid(kStandardLandmarks);
  const Point covariance = covariance_of(kStandardLandmarks, landmarks);
  const double variance = variance_of(landmarks);
  if (!std::isfinite(variance)) throw InputError("its landmarks are not finite");
  if (std::abs(covariance) < 1e-6) throw InputError("its five landmarks coincide");

  const Point inverse = variance / covariance;
  Image face;
  face.reshape(kAlignedSize, kAlignedSize);
  for (int y = 0; y < kAlignedSize; ++y) {
    for (int x = 0; x < kAlignedSize; ++x) {
      sample_bilinear(picture, centre + inverse * (Point(x, y) - standard_centre), face.row(y) + 3 * x);
    }
  }
  return face;
}

}  // namespace throng
