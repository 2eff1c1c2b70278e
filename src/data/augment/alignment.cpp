#include "data/augment/alignment.hpp"

#include <cmath>
#include <complex>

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

}  // namespace

Image align_face(const Image& picture, const Landmarks& landmarks) {
  const Point centre = centroid(landmarks);
  const Point standard_centre = centroid(kStandardLandmarks);
  Point covariance;
  double variance = 0;
  for (size_t i = 0; i < 5; ++i) {
    covariance += (point(kStandardLandmarks, i) - standard_centre) * std::conj(point(landmarks, i) - centre);
    variance += std::norm(point(landmarks, i) - centre);
  }
  if (!std::isfinite(variance)) throw InputError("its landmarks are not finite");
  if (std::abs(covariance) < 1e-6) throw InputError("its five landmarks coincide");

  const Point inverse = variance / covariance;
  Image face;
  face.reshape(kAlignedSize, kAlignedSize);
  for (int y = 0; y < kAlignedSize; ++y) {
    for (int x = 0; x < kAlignedSize; ++x)
      sample_bilinear(picture, centre + inverse * (Point(x, y) - standard_centre), face.row(y) + 3 * x);
  }
  return face;
}

}  // namespace throng
