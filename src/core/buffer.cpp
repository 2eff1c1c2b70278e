#include "core/buffer.hpp"

#include "core/error.hpp"

namespace throng {

Buffer Buffer::slice(Range range) const {
  require(0 <= range.begin && range.begin <= range.end && range.end <= rows, "a slice must lie inside its buffer");
  return {static_cast<std::byte*>(data) + range.begin * columns * size_of(type), type, range.size(), columns, space};
}

Buffer Buffer::reshaped(int64_t new_rows, int64_t new_columns) const {
  require(new_rows * new_columns <= size(), "a new shape must fit its buffer");
  return {data, type, new_rows, new_columns, space};
}

void Buffer::check_type(DType wanted) const { require(type == wanted, "a buffer must be read as its own type"); }

}  // namespace throng
