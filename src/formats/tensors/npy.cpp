#include "formats/tensors/npy.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/archives/archive.hpp"
#include "formats/bytes/byte_reader.hpp"
#include "formats/tensors/numpy_array.hpp"
#include "formats/tensors/pickle.hpp"

namespace throng {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kAlignment = 64;

/// The bytes of one .npy, which may be a member of an .npz.
struct Npy {
  std::string_view bytes;
  std::string name;  ///< for errors

  [[noreturn]] void refuse_header() const {
    throw InputError("{} has a damaged .npy header. Write or copy it again.", name);
  }
  void require_size(double needed) const {
    if (needed <= static_cast<double>(bytes.size())) return;
    throw InputError("{} is cut short: it has {} of {:.0f} bytes. Write or copy it again.", name, bytes.size(), needed);
  }
};

/// The header's dict, which follows the magic, the version and its own length.
std::string_view header_of(const Npy& npy) {
  const std::string_view bytes = npy.bytes;
  if (!is_npy(bytes) || bytes.size() < kMagic.size() + 6) npy.refuse_header();
  const size_t length_bytes = bytes[kMagic.size()] == 1 ? 2 : 4;
  const size_t start = kMagic.size() + 2 + length_bytes;
  size_t length = 0;
  for (size_t i = 1; i <= length_bytes; ++i) length = length << 8 | static_cast<uint8_t>(bytes[start - i]);
  if (length > bytes.size() - start) npy.refuse_header();
  return bytes.substr(start, length);
}

/// The rest of the header, starting at the value of `key`.
std::string_view value_of(const Npy& npy, std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) npy.refuse_header();
  return trim(header.substr(colon + 1));
}

/// "f4" for '<f4'. Empty for a big-endian or a structured type.
std::string_view type_code(std::string_view value) {
  if (value.size() < 4 || value[0] == '[' || value[1] == '>') return {};
  return value.substr(2, value.find(value[0], 2) - 2);
}

std::vector<int64_t> shape_of(const Npy& npy, std::string_view value) {
  const size_t close = value.find(')');
  if (!value.starts_with('(') || close == std::string_view::npos) npy.refuse_header();
  std::vector<int64_t> shape;
  for (const char *at = value.data() + 1, *end = value.data() + close; at != end;) {
    if (*at == ' ' || *at == ',' || *at == 'L') {  // Python 2 marks its long integers
      ++at;
      continue;
    }
    const auto [after, error] = std::from_chars(at, end, shape.emplace_back());
    if (error != std::errc()) npy.refuse_header();
    at = after;
  }
  return shape;
}

/// The array's offset counts from the start of `npy`, unless it is unpacked.
StoredTensor read_array(const Npy& npy) {
  const std::string_view header = header_of(npy);
  const std::string_view code = type_code(value_of(npy, header, "descr"));
  StoredTensor array = describe_numpy_array(code, shape_of(npy, value_of(npy, header, "shape")),
                                            value_of(npy, header, "fortran_order").starts_with("True"));
  array.offset = header.data() + header.size() - npy.bytes.data();
  const std::string_view data = npy.bytes.substr(array.offset);
  const std::optional<int64_t> extent = extent_bytes(array);
  if (!extent) npy.refuse_header();
  if (code == "O") {  // Python objects, which are pickled
    int64_t bytes_left = kMostPickleGrowth * std::ssize(data);
    return pickled_array(Pickle(data, npy.name).root(), bytes_left).value_or(array);
  }
  if (array.type != StoredType::kText) {
    npy.require_size(static_cast<double>(array.offset + *extent));
    return array;
  }
  uint32_t letters = 0;
  std::from_chars(code.data() + 1, code.data() + code.size(), letters);
  const size_t width = std::max<size_t>(letters, 1) * (code.starts_with('U') ? 4 : 1);
  npy.require_size(static_cast<double>(array.offset) + static_cast<double>(*extent) * static_cast<double>(width));
  array.texts = numpy_texts(code, data.substr(0, array.elements() * width), width);
  return array;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

TensorFile read_npy(const MappedFile& file) { return {file, {read_array({file.bytes(), file.path().string()})}, {}}; }

bool is_npz(std::string_view bytes) {
  constexpr size_t kNameLengthAt = 26;  // in a zip's first header
  constexpr size_t kNameAt = 30;
  if (!bytes.starts_with("PK\3\4") || bytes.size() < kNameAt) return false;
  return bytes.substr(kNameAt, ByteReader(bytes.substr(kNameLengthAt), "a zip").read<uint16_t>()).ends_with(".npy");
}

TensorFile read_npz(const MappedFile& file) {
  const std::string path = file.path().string();
  std::map<std::string, std::string> inflated = inflated_zip_members(file.bytes(), path, kMostInflatedBytes);
  TensorFile result{file};
  for (const auto& [name, member] : zip_members(file.bytes(), path)) {
    if (!name.ends_with(".npy")) continue;
    const auto unpacked = member.compressed ? std::make_shared<const std::string>(std::move(inflated[name])) : nullptr;
    const std::string_view bytes = unpacked ? std::string_view(*unpacked) : member.bytes;
    StoredTensor& array = result.tensors.emplace_back(read_array({bytes, fmt::format("{} in {}", name, path)}));
    array.name = name.substr(0, name.rfind('.'));
    if (array.unpacked) continue;
    array.unpacked = unpacked;
    if (!unpacked) array.offset += bytes.data() - file.bytes().data();
  }
  return result;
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
