// Memory that LibTorch allocates, and the plain operations on it, for files that do not include LibTorch.
#pragma once

#include <memory>
#include <vector>

#include "core/buffer.hpp"

namespace throng {

/// A Buffer that keeps its memory alive. Copies share it.
class Array : public Buffer {
 public:
  Array() = default;
  /// Filled with zeros, so that its pages count towards the peak at once.
  Array(const Device& device, DType type, int64_t rows, int64_t columns = 1);
  /// Host memory from which `device` can copy asynchronously: pinned if that is a GPU.
  static Array staging(const Device& device, DType type, int64_t rows, int64_t columns = 1);

 private:
  std::shared_ptr<void> owner_;
};

/// Copies between any types and spaces; the sizes must agree. A copy to a GPU from itself or from staging memory is
/// only queued, so do not write to that memory until the stream has done it. Any other copy has finished on return.
void copy(Buffer from, Buffer to);
/// A copy to staging memory that is only queued: its result is there once the device has been synchronised.
void queue_copy(Buffer from, Buffer to);
void fill(Buffer buffer, double value);

template <class T>
std::vector<T> to_vector(Buffer buffer) {
  std::vector<T> values(buffer.size());
  copy(buffer, host_buffer(values));
  return values;
}

template <class T>
Array to_device(const Device& device, const std::vector<T>& values, int64_t columns = 1) {
  const Buffer source = host_buffer(values, columns);
  Array array(device, source.type, source.rows, source.columns);
  copy(source, array);
  return array;
}

}  // namespace throng
