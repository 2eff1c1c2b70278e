#include "formats/tensors/numpy_array.hpp"

#include <algorithm>
#include <map>

#include "core/text.hpp"

namespace throng {

StoredTensor describe_numpy_array(std::string_view code, std::vector<int64_t> shape, bool is_fortran_order) {
  using enum StoredType;
  static const std::map<std::string_view, StoredType> kTypes{
      {"f2", kFloat16}, {"f4", kFloat32}, {"f8", kFloat64}, {"i1", kInt8},   {"i2", kInt16},  {"i4", kInt32},
      {"i8", kInt64},   {"u1", kUInt8},   {"u2", kUInt16},  {"u4", kUInt32}, {"u8", kUInt64}, {"b1", kBool}};
  StoredTensor array{.shape = std::move(shape)};
  if (kTypes.contains(code)) array.type = kTypes.at(code);
  if (code.starts_with('U') || code.starts_with('S')) array.type = kText;
  if (is_fortran_order) {
    array.strides = row_major_strides({array.shape.rbegin(), array.shape.rend()});
    std::ranges::reverse(array.strides);
  } else {
    array.strides = row_major_strides(array.shape);
  }
  return array;
}

std::vector<std::string> numpy_texts(std::string_view code, std::string_view bytes, size_t width) {
  std::vector<std::string> texts;
  for (; width > 0 && bytes.size() >= width; bytes.remove_prefix(width)) {
    const std::string_view padded = bytes.substr(0, width);
    std::string& text = texts.emplace_back(code.starts_with('U') ? to_utf8(padded, "UTF-32LE") : std::string(padded));
    text.resize(text.find_last_not_of('\0') + 1);
  }
  return texts;
}

}  // namespace throng
