// Little-endian fields of binary files, read with every bound checked, and written.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.hpp"

namespace throng {

static_assert(std::endian::native == std::endian::little, "the file formats are read on little-endian hosts");

/// A cursor over bytes that it does not own. Passing their end is an InputError that names them as `what`.
class ByteReader {
 public:
  ByteReader(std::string_view bytes, std::string what) : bytes_(bytes), what_(std::move(what)) {}

  uint64_t position() const { return position_; }
  std::string_view rest() const { return bytes_.substr(position_); }

  void seek(uint64_t position) {
    if (position > bytes_.size()) fail("it ends too soon");
    position_ = position;
  }

  std::string_view take(uint64_t count) {
    if (count > rest().size()) fail("it ends too soon");
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  template <class T>
  T read() {
    T value;
    take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  [[noreturn]] void fail(std::string_view fault) const {
    throw InputError("{} is damaged or of another kind: {} (byte {}). Check the path, or copy it again.", what_, fault,
                     position_);
  }

 private:
  std::string_view bytes_;
  std::string what_;
  uint64_t position_ = 0;
};

template <class T>
void append_little_endian(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

}  // namespace throng
