#include "formats/tensors/tensor_file.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "core/error.hpp"
#include "formats/archives/archive.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/tensors/torch_file.hpp"

namespace throng {
namespace {

template <class To, class From>
To converted(const char* bytes) {
  From value;
  std::memcpy(&value, bytes, sizeof(From));
  if constexpr (std::is_enum_v<From>) {
    return static_cast<To>(widen(value));
  } else {
    return static_cast<To>(value);
  }
}

/// Copies a strided tensor into `to` in row-major order, converting each element. `strides` are in elements.
template <class From, class To>
void gather(const char* first, const std::vector<int64_t>& shape, const std::vector<int64_t>& strides,
            std::span<To> to) {
  const int64_t run = shape.back();
  const int64_t step = strides.back() * sizeof(From);
  std::vector<int64_t> index(shape.size() - 1);
  for (To* out = to.data(); out != to.data() + to.size(); out += run) {
    const char* in = first + std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}) * sizeof(From);
    for (int64_t i = 0; i < run; ++i) out[i] = converted<To, From>(in + i * step);
    for (size_t axis = index.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

template <class To>
void read_rows(const MappedFile& file, const StoredTensor& tensor, Range rows, std::span<To> to) {
  const bool holds_numbers = tensor.type != StoredType::kOther && tensor.type != StoredType::kText;
  if (!holds_numbers || (std::is_integral_v<To> && is_floating(tensor.type))) {
    throw InputError("{} holds \"{}\" in a type that cannot be used here. Save it as {}.", file.path().string(),
                     tensor.name, std::is_integral_v<To> ? "int64" : "float32, float16 or bfloat16");
  }
  require(0 <= rows.begin && rows.begin <= rows.end && rows.end <= tensor.rows(), "the rows must lie in the tensor");
  const int64_t elements = rows.empty() ? 0 : tensor.elements() / tensor.rows() * rows.size();
  require(std::ssize(to) == elements, "the destination must be as large as the rows");
  if (to.empty()) return;

  const std::string_view bytes = (tensor.unpacked ? std::string_view(*tensor.unpacked) : file.bytes())
                                     .substr(tensor.offset, *extent_bytes(tensor));
  if (tensor.crc && rows.size() == tensor.rows() && zip_crc(bytes) != *tensor.crc) {
    throw InputError("{} is damaged: \"{}\" fails its checksum. Copy it again.", file.path().string(), tensor.name);
  }
  std::vector<int64_t> shape = tensor.shape.empty() ? std::vector<int64_t>{1} : tensor.shape;
  const std::vector<int64_t> strides = tensor.shape.empty() ? std::vector<int64_t>{1} : tensor.strides;
  shape.front() = rows.size();
  const char* first = bytes.data() + rows.begin * strides.front() * size_of(tensor.type);
  // clang-format off
  switch (tensor.type) {
    case StoredType::kUInt16: gather<uint16_t>(first, shape, strides, to); break;
    case StoredType::kUInt32: gather<uint32_t>(first, shape, strides, to); break;
    case StoredType::kUInt64: gather<uint64_t>(first, shape, strides, to); break;
    case StoredType::kInt8: gather<int8_t>(first, shape, strides, to); break;
    case StoredType::kInt16: gather<int16_t>(first, shape, strides, to); break;
    case StoredType::kInt32: gather<int32_t>(first, shape, strides, to); break;
    case StoredType::kInt64: gather<int64_t>(first, shape, strides, to); break;
    case StoredType::kFloat16: gather<Float16>(first, shape, strides, to); break;
    case StoredType::kBFloat16: gather<BFloat16>(first, shape, strides, to); break;
    case StoredType::kFloat32: gather<float>(first, shape, strides, to); break;
    case StoredType::kFloat64: gather<double>(first, shape, strides, to); break;
    default: gather<uint8_t>(first, shape, strides, to);
  }
  // clang-format on
  file.release_pages();
}

}  // namespace

int64_t size_of(StoredType type) {
  using enum StoredType;
  if (type == kInt64 || type == kUInt64 || type == kFloat64) return 8;
  if (type == kInt32 || type == kUInt32 || type == kFloat32) return 4;
  return type == kInt16 || type == kUInt16 || type == kFloat16 || type == kBFloat16 ? 2 : 1;
}

bool is_floating(StoredType type) {
  using enum StoredType;
  return type == kFloat16 || type == kBFloat16 || type == kFloat32 || type == kFloat64;
}

int64_t StoredTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::optional<int64_t> extent_bytes(const StoredTensor& tensor) {
  if (tensor.shape.size() != tensor.strides.size()) return std::nullopt;
  // Sizes from a damaged file could overflow an integer. A double cannot, and is exact up to the limit.
  constexpr double kLimit = 0x1p50;
  double elements = 1;
  double last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const auto size = static_cast<double>(tensor.shape[axis]);
    const auto stride = static_cast<double>(tensor.strides[axis]);
    elements *= std::max(size, 1.0);
    last += std::max(size - 1, 0.0) * stride;
    if (size < 0 || stride < 0 || std::max({elements, last, stride}) > kLimit) return std::nullopt;
  }
  return tensor.elements() == 0 ? 0 : (static_cast<int64_t>(last) + 1) * size_of(tensor.type);
}

std::vector<int64_t> row_major_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size());
  uint64_t stride = 1;  // unsigned, since a shape from a file is checked only afterwards
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = static_cast<int64_t>(stride);
  return strides;
}

const StoredTensor* TensorFile::find(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &StoredTensor::name);
  return found == tensors.end() ? nullptr : &*found;
}

void TensorFile::read(const StoredTensor& tensor, Range rows, std::span<float> to) const {
  read_rows(file, tensor, rows, to);
}

void TensorFile::read(const StoredTensor& tensor, Range rows, std::span<double> to) const {
  read_rows(file, tensor, rows, to);
}

void TensorFile::read(const StoredTensor& tensor, Range rows, std::span<int64_t> to) const {
  read_rows(file, tensor, rows, to);
}

TensorFile open_tensor_file(const Path& path, std::string_view what) {
  const MappedFile file(path, what);
  const std::string_view bytes = file.bytes();
  if (is_torch_file(bytes)) return read_torch_file(file);
  if (is_safetensors(bytes)) return read_safetensors(file);

  std::string_view cure = "Give a file that torch.save or safetensors wrote.";
  if (bytes.empty()) {
    cure = "It is empty: copy it again.";
  } else if (bytes.starts_with("version https://git-lfs")) {
    cure = "It is a Git LFS pointer: fetch the file itself with `git lfs pull`.";
  } else if (bytes.starts_with('<')) {
    cure = "It looks like a web page, which a failed download leaves: download it again.";
  } else if (bytes.size() > 512 && bytes.substr(257, 5) == "ustar") {
    cure = "It is a tar file. Unpack it; or, if PyTorch 0.1 wrote it, load it with PyTorch and save it again.";
  } else if (path.extension() == ".py") {
    cure = "throng-import FILE.py:FUNCTION makes a .pt2 of a model in Python.";
  } else if (path.extension() == ".onnx") {
    cure = "ONNX is written but not read: give the .pt or safetensors file that it was made from.";
  }
  throw InputError("{} {} is neither a PyTorch nor a safetensors file. {}", what, path.string(), cure);
}

}  // namespace throng
