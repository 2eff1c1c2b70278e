// The device's memory for the tests of kernels, which link neither LibTorch nor MPI. Other tests use device/array.hpp.
#pragma once

#include <memory>
#include <vector>

#include "core/buffer.hpp"

namespace throng::test {

/// Where this run's kernels compute.
Space kernel_space();

/// Memory that kernels can use. It is released once the kernels that are queued have run.
std::shared_ptr<void> allocate_on_device(int64_t bytes);

/// Copies to or from the device after the kernels that are queued, and has finished on return.
void copy_bytes(void* to, const void* from, int64_t bytes);

/// The elements of any buffer in the device's memory, as the kernels that are queued leave them.
template <class T>
std::vector<T> read_back(const Buffer& buffer) {
  std::vector<T> values(buffer.size());
  copy_bytes(values.data(), buffer.as<T>(), buffer.bytes());
  return values;
}

/// A Buffer in the device's memory that keeps that memory alive. Copies share it.
///
///     const DeviceVector<float> in({1, 2, 3, 4}, /*columns=*/2);
///     const auto out = DeviceVector<float>::filled(2, 2, NAN);
///     some_kernel(in, out);
///     EXPECT_THAT(out.read(), ...);
template <class T>
class DeviceVector : public Buffer {
 public:
  explicit DeviceVector(const std::vector<T>& values, int64_t row_length = 1)
      : Buffer(host_buffer(values, row_length)), owner_(allocate_on_device(bytes())) {
    data = owner_.get();
    space = kernel_space();
    write(values);
  }

  static DeviceVector filled(int64_t row_count, int64_t row_length = 1, T value = {}) {
    return DeviceVector(std::vector<T>(row_count * row_length, value), row_length);
  }

  std::vector<T> read() const { return read_back<T>(*this); }

  /// Replaces the leading elements.
  void write(const std::vector<T>& values) const {
    const Buffer leading = reshaped(std::ssize(values), 1);
    copy_bytes(leading.data, values.data(), leading.bytes());
  }

 private:
  std::shared_ptr<void> owner_;
};

/// A copy of one plain struct in the device's memory, for a kernel that takes a pointer to it.
template <class T>
std::shared_ptr<T> struct_on_device(const T& value) {
  const std::shared_ptr<void> memory = allocate_on_device(sizeof value);
  copy_bytes(memory.get(), &value, sizeof value);
  return std::static_pointer_cast<T>(memory);
}

}  // namespace throng::test
