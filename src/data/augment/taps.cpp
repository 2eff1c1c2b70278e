#include "data/augment/taps.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

namespace throng {
namespace {

double radius_of(Filter filter) {
  constexpr std::array kRadii{0.5, 1.0, 0.5, 2.0, 3.0};
  return kRadii.at(static_cast<size_t>(filter));
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double response(Filter filter, double x) {
  const double distance = std::abs(x);
  switch (filter) {
    case Filter::kLinear:
      return std::max(0.0, 1 - distance);
    case Filter::kCubic:
      if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
      return distance < 2 ? -0.5 * (((distance - 5) * distance + 8) * distance - 4) : 0;
    case Filter::kLanczos:
      return distance < 3 ? sinc(x) * sinc(x / 3) : 0;
    default:
      return x > -0.5 && x <= 0.5 ? 1 : 0;
  }
}

/// Pillow adds up its steps, and the sum's rounding error decides where a centre lies between two pixels.
Taps nearest_pixels(Axis axis) {
  constexpr int64_t kMostSkipped = 1 << 20;  // so that a picture like a thread takes no longer than others
  Taps taps{1, std::vector<int>(axis.count), std::vector<int32_t>(axis.count, 1 << kWeightBits)};
  const int64_t from = std::max<int64_t>(0, axis.first - kMostSkipped);
  double centre = (static_cast<double>(from) + 0.5) * axis.step();
  for (int64_t i = from - axis.first; i < axis.count; ++i, centre += axis.step()) {
    if (i >= 0) taps.starts[i] = axis.begin + std::min(static_cast<int>(centre), axis.length - 1);
  }
  return taps;
}

/// The input pixels under a filter, from `low` to before `high`.
struct Window {
  double centre;
  int low;
  int high;
};

/// The order of the operations is Pillow's, since it decides on which side of a box's edge a pixel falls.
Taps weighted_pixels(Axis axis, Filter filter, bool antialias) {
  const double spread = filter == Filter::kArea || antialias ? std::max(axis.step(), 1.0) : 1;
  const double narrowing = 1 / spread;
  const double radius = radius_of(filter) * spread;
  const auto window_of = [&](int pixel) {
    const double centre = (static_cast<double>(axis.first + pixel) + 0.5) * axis.step();
    return Window{centre, std::max(0, static_cast<int>(std::floor(centre - radius + 0.5))),
                  std::min(axis.length, static_cast<int>(std::floor(centre + radius + 0.5)))};
  };
  int width = 1;
  for (int i = 0; i < axis.count; ++i) width = std::max(width, window_of(i).high - window_of(i).low);

  Taps taps{width, std::vector<int>(axis.count), std::vector<int32_t>(static_cast<size_t>(width) * axis.count)};
  std::vector<double> exact(width);
  for (int i = 0; i < axis.count; ++i) {
    const auto [centre, low, high] = window_of(i);
    const int start = std::min(low, axis.length - width);
    taps.starts[i] = axis.begin + start;
    int32_t* weights = taps.weights.data() + static_cast<size_t>(i) * width + (low - start);
    double sum = 0;
    for (int at = low; at < high; ++at) sum += exact[at - low] = response(filter, (at - centre + 0.5) * narrowing);
    if (sum == 0) {  // rounding has put the centre on the very edge of a box filter
      weights[0] = 1 << kWeightBits;
      continue;
    }
    for (int k = 0; k < high - low; ++k) {
      const double weight = exact[k] / sum * (1 << kWeightBits);
      weights[k] = static_cast<int32_t>(weight + std::copysign(0.5, weight));
    }
  }
  return taps;
}

}  // namespace

Taps taps_for(Axis axis, Filter filter, bool antialias) {
  return filter == Filter::kNearest && antialias ? nearest_pixels(axis) : weighted_pixels(axis, filter, antialias);
}

}  // namespace throng
