// The choices that native and exported towers make alike.
#pragma once

#include <array>
#include <vector>

#include "config/backbone_keys.hpp"
#include "config/train_keys.hpp"

namespace throng {

/// Whether 16-bit activations are converted to fp32 for their products. False in fp32.
bool widens_products(const BackboneSettings& settings, Precision precision, Space space);

/// How many elements the largest activation may have when images are evaluated together.
int64_t elements_evaluated_together(Space space);

/// A mean or a deviation in the network's colour order. It is `stated`, which has one number or three, or else `usual`.
/// Both are in RGB order.
std::array<float, 3> input_scaling(std::array<float, 3> usual, const std::vector<double>& stated, bool bgr);

}  // namespace throng
