#include "formats/tensors/npy.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kAlignment = 64;

[[noreturn]] void refuse(const MappedFile& file, std::string_view problem) {
  throw InputError("{} {}", file.path().string(), problem);
}

[[noreturn]] void refuse_header(const MappedFile& file) {
  refuse(file, "has a damaged .npy header. Write or copy it again.");
}

/// The header's dict, which follows the magic, the version and its own length.
std::string_view header_of(const MappedFile& file) {
  const std::string_view bytes = file.bytes();
  if (bytes.size() < kMagic.size() + 6) refuse_header(file);
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  const size_t start = kMagic.size() + 2 + length_bytes;
  size_t length = 0;
  for (size_t i = 1; i <= length_bytes; ++i) length = length << 8 | static_cast<uint8_t>(bytes[start - i]);
  if (length > bytes.size() - start) refuse_header(file);
  return bytes.substr(start, length);
}

/// The rest of the header, starting at the value of `key`.
std::string_view value_of(const MappedFile& file, std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) refuse_header(file);
  return trim(header.substr(colon + 1));
}

StoredType type_of(const MappedFile& file, std::string_view value) {
  using enum StoredType;
  static const std::map<std::string_view, StoredType> kTypes{{"f2", kFloat16}, {"f4", kFloat32}, {"f8", kFloat64},
                                                             {"i1", kInt8},    {"u1", kUInt8},   {"i2", kInt16},
                                                             {"i4", kInt32},   {"i8", kInt64},   {"b1", kBool}};
  const auto known = value.size() > 4 && value[4] == value[0] ? kTypes.find(value.substr(2, 2)) : kTypes.end();
  if (known == kTypes.end() || value[1] == '>') {
    refuse(file, fmt::format("holds the type {}, which is not read. Save it after .astype(\"<f4\").",
                             value.substr(0, std::min<size_t>(value.find(','), 20))));
  }
  return known->second;
}

std::vector<int64_t> shape_of(const MappedFile& file, std::string_view value) {
  const size_t close = value.find(')');
  if (!value.starts_with('(') || close == std::string_view::npos) refuse_header(file);
  std::vector<int64_t> shape;
  for (const char *at = value.data() + 1, *end = value.data() + close; at != end;) {
    if (*at == ' ' || *at == ',' || *at == 'L') {  // Python 2 marks its long integers
      ++at;
      continue;
    }
    const auto [after, error] = std::from_chars(at, end, shape.emplace_back());
    if (error != std::errc()) refuse_header(file);
    at = after;
  }
  return shape;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

TensorFile read_npy(const MappedFile& file) {
  const std::string_view header = header_of(file);
  StoredTensor array;
  array.type = type_of(file, value_of(file, header, "descr"));
  array.shape = shape_of(file, value_of(file, header, "shape"));
  array.offset = header.data() + header.size() - file.bytes().data();
  if (value_of(file, header, "fortran_order").starts_with("True")) {
    array.strides = row_major_strides({array.shape.rbegin(), array.shape.rend()});
    std::ranges::reverse(array.strides);
  } else {
    array.strides = row_major_strides(array.shape);
  }
  const std::optional<int64_t> extent = extent_bytes(array);
  if (!extent) refuse_header(file);
  if (*extent > std::ssize(file.bytes()) - array.offset) {
    refuse(file, fmt::format("is cut short: it has {} of {} bytes. Write or copy it again.", file.bytes().size(),
                             array.offset + *extent));
  }
  return {file, {array}, {}};
}

std::string npy_header(int64_t rows, int64_t columns) {
  std::string dict = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  const size_t before = kMagic.size() + 4;
  dict.resize(ceil_div(before + dict.size() + 1, kAlignment) * kAlignment - before, ' ');
  dict.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)};
  return std::string(kMagic) + version_and_length + dict;
}

}  // namespace throng
