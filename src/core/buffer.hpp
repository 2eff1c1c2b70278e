// What passes between LibTorch, Kokkos and NCCL: a pointer, a shape and a memory space.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "core/floats.hpp"
#include "core/partition.hpp"

namespace throng {

enum class Space { kHost, kCuda };

/// Where a rank computes.
struct Device {
  Space space = Space::kHost;
  int index = 0;           ///< which GPU
  void* stream = nullptr;  ///< the CUDA stream that LibTorch and Kokkos share
  int threads = 1;         ///< the host cores that are this rank's
};

enum class DType { kUInt8, kInt32, kInt64, kBFloat16, kFloat16, kFloat32, kFloat64 };

constexpr int64_t size_of(DType type) {
  switch (type) {
    case DType::kUInt8:
      return 1;
    case DType::kBFloat16:
    case DType::kFloat16:
      return 2;
    case DType::kInt32:
    case DType::kFloat32:
      return 4;
    default:
      return 8;
  }
}

template <class T>
constexpr DType dtype_of() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, uint8_t> || std::is_same_v<U, std::byte> || std::is_same_v<U, char>) {
    return DType::kUInt8;
  } else if constexpr (std::is_same_v<U, int32_t>) {
    return DType::kInt32;
  } else if constexpr (std::is_same_v<U, int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::kFloat32;
  } else {
    static_assert(std::is_same_v<U, double>, "no DType for this type");
    return DType::kFloat64;
  }
}

/// A contiguous row-major matrix that somebody else owns. A vector has one column.
struct Buffer {
  void* data = nullptr;
  DType type = DType::kFloat32;
  int64_t rows = 0;
  int64_t columns = 1;
  Space space = Space::kHost;

  int64_t size() const { return rows * columns; }
  int64_t bytes() const { return size() * size_of(type); }

  template <class T>
  T* as() const {
    check_type(dtype_of<T>());
    return static_cast<T*>(data);
  }

  Buffer slice(Range range) const;
  Buffer first(int64_t count) const { return slice({0, count}); }
  /// The leading elements under another shape.
  Buffer reshaped(int64_t new_rows, int64_t new_columns) const;

 private:
  void check_type(DType wanted) const;
};

/// A host array as a Buffer. A Buffer does not track constness: pass a const array only as an input.
template <class T>
Buffer host_buffer(std::span<T> values, int64_t columns = 1) {
  return {const_cast<std::remove_const_t<T>*>(values.data()), dtype_of<T>(),
          static_cast<int64_t>(values.size()) / columns, columns};
}

template <class T>
Buffer host_buffer(const std::vector<T>& values, int64_t columns = 1) {
  return host_buffer(std::span(values), columns);
}

}  // namespace throng
