// Writes protocol buffers' wire format, which is all that ONNX and TensorBoard files need of that library.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "formats/bytes/byte_reader.hpp"

namespace throng {

/// Each call appends the field with that number; a repeated field is appended once for each element.
class ProtoMessage {
 public:
  ProtoMessage& integer(int field, int64_t value) { return key(field, 0).varint(value); }

  ProtoMessage& real(int field, double value) {
    append_little_endian(key(field, 1).bytes_, value);
    return *this;
  }

  ProtoMessage& real(int field, float value) {
    append_little_endian(key(field, 5).bytes_, value);
    return *this;
  }

  ProtoMessage& text(int field, std::string_view value) {
    key(field, 2).varint(value.size()).bytes_ += value;
    return *this;
  }

  ProtoMessage& message(int field, const ProtoMessage& value) { return text(field, value.bytes_); }

  /// Makes this message the only field of a new one, without a second copy.
  ProtoMessage& wrap(int field) {
    bytes_.insert(0, ProtoMessage().key(field, 2).varint(bytes_.size()).bytes_);
    return *this;
  }

  void reserve(size_t bytes) { bytes_.reserve(bytes); }
  const std::string& bytes() const { return bytes_; }

 private:
  ProtoMessage& key(int field, int wire_type) { return varint(field * 8 + wire_type); }

  ProtoMessage& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80U);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  std::string bytes_;
};

}  // namespace throng
