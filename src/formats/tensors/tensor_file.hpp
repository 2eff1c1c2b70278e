// Named tensors in a file of PyTorch's or of safetensors. Opening one reads only its index.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/buffer.hpp"
#include "formats/bytes/mapped_file.hpp"

namespace throng {

/// kOther is a type that is listed but cannot be read: complex, quantised, 8-bit floats.
enum class StoredType {
  // clang-format off
  kBool, kUInt8, kUInt16, kUInt32, kUInt64, kInt8, kInt16, kInt32, kInt64,
  kFloat16, kBFloat16, kFloat32, kFloat64, kText, kOther,
  // clang-format on
};

int64_t size_of(StoredType type);
bool is_floating(StoredType type);

struct StoredTensor {
  std::string name;  ///< the keys that lead to it, joined by dots; empty for a tensor that was saved alone
  StoredType type = StoredType::kOther;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  ///< in elements
  int64_t offset = 0;            ///< of its first element in the file, in bytes
  std::optional<uint32_t> crc;   ///< of its bytes, where it is a whole member of a zip file
  /// If its bytes are not in the file as they stand, they are here, and `offset` counts in these.
  std::shared_ptr<const std::string> unpacked;
  std::vector<std::string> texts;  ///< [elements] for StoredType::kText, in UTF-8

  int64_t elements() const;
  /// The first dimension, and 1 for a scalar.
  int64_t rows() const { return shape.empty() ? 1 : shape.front(); }
};

/// The bytes from a tensor's first element to the end of its last. Empty if its shape or strides are negative, unequal
/// in number, or too large to count.
std::optional<int64_t> extent_bytes(const StoredTensor& tensor);

using Metadata = std::map<std::string, std::string>;

/// Every tensor of a readable type lies inside the file or its `unpacked`, and has no more elements than that has
/// bytes.
struct TensorFile {
  MappedFile file;
  std::vector<StoredTensor> tensors;  ///< in the file's order
  Metadata metadata;

  const StoredTensor* find(std::string_view name) const;

  /// Converts `rows` of a tensor into `to`, which is [rows, elements of a row] in row-major order. Only those rows are
  /// read from the file, and they do not stay resident. Reading all rows checks the checksum, where there is one.
  /// A uint64 goes into an int64 bit for bit.
  void read(const StoredTensor& tensor, Range rows, std::span<float> to) const;
  void read(const StoredTensor& tensor, Range rows, std::span<double> to) const;
  void read(const StoredTensor& tensor, Range rows, std::span<int64_t> to) const;
};

/// Tells the format from the content. Throws an InputError; `what` is as in "the weights".
TensorFile open_tensor_file(const Path& path, std::string_view what);

/// A tensor to write: contiguous host memory, of fp32 or int64.
struct NamedTensor {
  std::string name;
  std::vector<int64_t> shape;
  Buffer values;

  std::string_view bytes() const {
    return {static_cast<const char*>(values.data), static_cast<size_t>(values.bytes())};
  }
};

std::vector<int64_t> row_major_strides(const std::vector<int64_t>& shape);

}  // namespace throng
