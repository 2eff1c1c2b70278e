#include "formats/tensors/vecs.hpp"

#include "core/text.hpp"
#include "formats/bytes/byte_reader.hpp"

namespace throng {
namespace {

/// Checking every row's length would make each rank read the whole file.
constexpr int64_t kRowsChecked = 256;
constexpr int64_t kLengthBytes = sizeof(int32_t);

std::string extension_of(const Path& path) { return lower_case(path.extension().string()); }

}  // namespace

bool is_named_vecs(const Path& path) { return extension_of(path) == ".fvecs" || extension_of(path) == ".bvecs"; }

TensorFile read_vecs(const MappedFile& file, StoredType type) {
  const std::string path = file.path().string();
  const auto length_at = [&](int64_t offset) { return ByteReader(file.bytes().substr(offset), path).read<int32_t>(); };
  const int64_t length = length_at(0);
  const int64_t row_bytes = kLengthBytes + length * size_of(type);
  if (length <= 0 || std::ssize(file.bytes()) % row_bytes != 0) {
    throw InputError("{} does not hold whole rows of {} values, as its first says. Write or copy it again.", path,
                     length);
  }
  const int64_t rows = std::ssize(file.bytes()) / row_bytes;
  for (int64_t row = rows - 1; row > 0; row -= ceil_div(rows, kRowsChecked)) {
    if (length_at(row * row_bytes) == length) continue;
    throw InputError("{}: row {} is not as long as the first. Write rows of one length.", path, row);
  }
  return {file,
          {{.type = type, .shape = {rows, length}, .strides = {row_bytes / size_of(type), 1}, .offset = kLengthBytes}}};
}

TensorFile read_vecs(const MappedFile& file) {
  return read_vecs(file, extension_of(file.path()) == ".bvecs" ? StoredType::kUInt8 : StoredType::kFloat32);
}

}  // namespace throng
