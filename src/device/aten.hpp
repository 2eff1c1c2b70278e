// The part of the device's interface that speaks in ATen's tensors, for files that include LibTorch anyway.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/buffer.hpp"

namespace throng {

at::ScalarType scalar_type(DType type);
/// For a GPU, it also makes the rank's GPU and stream the calling thread's current ones.
at::TensorOptions tensor_options(Space space, DType type);

/// A [rows, columns] tensor over the buffer's memory. It neither copies nor owns that memory.
at::Tensor as_tensor(const Buffer& buffer);
/// A contiguous tensor's memory, with its first dimension as the rows.
Buffer as_buffer(const at::Tensor& tensor);

/// While one exists, the large host tensors that this thread makes reuse freed memory, as a GPU's tensors always do.
/// They may outlive it.
struct CachingAllocatorScope {
  CachingAllocatorScope();
  CachingAllocatorScope(const CachingAllocatorScope&) = delete;
  CachingAllocatorScope& operator=(const CachingAllocatorScope&) = delete;
  ~CachingAllocatorScope();
};

}  // namespace throng
