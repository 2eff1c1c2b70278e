// Convolutions that a device computes faster by a method of its own than through LibTorch.
#pragma once

#include <memory>

#include "core/buffer.hpp"

namespace throng {

struct ConvolutionShape {
  int64_t images, height, width;  ///< of the input
  int64_t in_channels, out_channels;
  int64_t kernel, stride, padding, groups;
};

/// A convolution without bias that multiplies in fp32. Activations and their gradients are
/// [images x height x width, channels] of any float type, and filters [out_channels, kernel x kernel x in_channels]
/// fp32.
class FastConvolution {
 public:
  virtual ~FastConvolution() = default;

  virtual void forward(Buffer input, Buffer filters, Buffer output) const = 0;
  /// Overwrites `input_gradient`, and adds to `filter_gradient` unless that is empty.
  virtual void backward(Buffer input, Buffer filters, Buffer output_gradient, Buffer input_gradient,
                        Buffer filter_gradient) const = 0;
  /// The memory that either call allocates, and frees before it returns.
  virtual int64_t workspace_bytes() const = 0;
};

struct ConvolutionTypes {
  DType activations = DType::kFloat32;     ///< with 16 bits, the method may err by 3e-5 of a result and not by 1e-5
  DType stock_products = DType::kFloat32;  ///< in which LibTorch's convolution would multiply
};

/// Null where LibTorch's convolution is the fastest. The choice follows from the shape, the types and the processor
/// alone, so a run repeats.
std::unique_ptr<FastConvolution> fast_convolution(const ConvolutionShape& shape, Space space,
                                                  ConvolutionTypes types = {});

}  // namespace throng
