// The CPU's 3 x 3 convolution for groups of one or two channels, as in MobileFaceNet. Such a layer has too few
// multiplications for a matrix product, so it is a plain loop over each pixel's channels.
#pragma once

#include "device/convolution.hpp"

namespace throng {

/// Null for any other convolution.
std::unique_ptr<FastConvolution> depthwise_convolution(const ConvolutionShape& shape);

}  // namespace throng
