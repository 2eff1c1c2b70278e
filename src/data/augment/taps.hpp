// The weights with which a resize sums its input pixels, along one axis. They are Pillow's, bit for bit.
#pragma once

#include <cstdint>
#include <vector>

#include "core/framing.hpp"

namespace throng {

/// Filter weights are fixed-point numbers, with as many bits as keep a weighted sum of bytes within an int32.
constexpr int kWeightBits = 22;

/// One axis of a resize: the `length` input pixels from `begin` are scaled to `scaled` pixels, and the output is the
/// `count` of those from `first`.
struct Axis {
  int begin;
  int length;
  int64_t scaled;
  int64_t first;
  int count;

  static Axis unchanged(int length) { return {0, length, length, 0, length}; }

  bool operator==(const Axis&) const = default;
  bool is_copy() const { return length == scaled; }
  /// In input pixels, from one output pixel to the next.
  double step() const { return length / static_cast<double>(scaled); }
};

/// The filter along one axis: each output pixel is a weighted sum of `width` consecutive input pixels.
struct Taps {
  int width = 1;
  std::vector<int> starts;       ///< [output pixels] the first input pixel of each, in ascending order
  std::vector<int32_t> weights;  ///< [output pixels, width]

  const int32_t* weights_of(int pixel) const { return weights.data() + static_cast<size_t>(pixel) * width; }
};

/// With `antialias`, shrinking widens the filter; without, it does not, as in OpenCV.
Taps taps_for(Axis axis, Filter filter, bool antialias);

}  // namespace throng
