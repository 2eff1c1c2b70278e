// Between Buffers and ATen's tensors, without copying. For files that include LibTorch anyway.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/buffer.hpp"

namespace throng {

at::ScalarType scalar_type(DType type);
/// For a GPU, it also makes the rank's GPU and stream the calling thread's current ones.
at::TensorOptions tensor_options(Space space, DType type);

/// A (rows, columns) tensor over the buffer's memory.
at::Tensor as_tensor(const Buffer& buffer);
/// A contiguous tensor's memory, with its first dimension as the rows.
Buffer as_buffer(const at::Tensor& tensor);

}  // namespace throng
