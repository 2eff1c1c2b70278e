// Recognises the calls by which a pickle would rebuild bytes or a NumPy array, and extracts their data.
#include <cmath>

#include "formats/tensors/pickle.hpp"

namespace throng {
namespace {

using Kind = PickleValue::Kind;

std::optional<std::string> latin1_of(std::string_view utf8) {
  std::string bytes;
  bytes.reserve(utf8.size());
  for (size_t i = 0; i < utf8.size(); ++i) {
    const auto lead = static_cast<uint8_t>(utf8[i]);
    if (lead < 0x80) {
      bytes += utf8[i];
    } else if ((lead == 0xC2 || lead == 0xC3) && ++i < utf8.size()) {
      bytes += static_cast<char>((lead << 6) | (utf8[i] & 0x3F));
    } else {
      return std::nullopt;
    }
  }
  return bytes;
}

bool is_builtin_call(const PickleValue& value, const std::string& name) {
  return value.is_call_of("builtins." + name) || value.is_call_of("__builtin__." + name);
}

bool is_numpy_call(const PickleValue& value, const std::string& name) {
  return value.is_call_of("numpy.core." + name) || value.is_call_of("numpy._core." + name);
}

std::optional<std::string> plain_bytes(const PickleValue& outer) {
  const bool wrapped = is_builtin_call(outer, "bytearray") && outer.items.size() == 1;
  const PickleValue& value = wrapped ? *outer.items[0] : outer;
  if (value.kind == Kind::kBytes) return std::string(value.text);
  if (!value.is_call_of("_codecs.encode") && !is_builtin_call(value, "bytes") && !is_builtin_call(value, "bytearray")) {
    return std::nullopt;
  }
  if (value.items.empty()) return "";
  const bool latin1 = value.items.size() == 2 && value.items[0]->kind == Kind::kText &&
                      (value.items[1]->text == "latin1" || value.items[1]->text == "latin-1");
  return latin1 ? latin1_of(value.items[0]->text) : std::nullopt;
}

struct NumpyData {
  std::string_view type;  ///< as in "u1"
  std::string bytes;
};

/// The data of a little-endian NumPy array or scalar, and nothing for any other value.
std::optional<NumpyData> numpy_data(const PickleValue& value) {
  const PickleValue* type = nullptr;
  const PickleValue* data = nullptr;
  if (is_numpy_call(value, "multiarray._reconstruct") && value.state != nullptr && value.state->items.size() == 5) {
    type = value.state->items[2];
    data = value.state->items[4];
  } else if (is_numpy_call(value, "numeric._frombuffer") && value.items.size() >= 4) {
    type = value.items[1];
    data = value.items[0];
  } else if (is_numpy_call(value, "multiarray.scalar") && value.items.size() == 2) {
    type = value.items[0];
    data = value.items[1];
  }
  if (type == nullptr || !type->is_call_of("numpy.dtype") || type->items.empty()) return std::nullopt;
  if (type->state != nullptr && type->state->items.size() > 1 && type->state->items[1]->text == ">")
    return std::nullopt;
  std::optional<std::string> bytes = plain_bytes(*data);
  if (!bytes) return std::nullopt;
  return NumpyData{type->items[0]->text, std::move(*bytes)};
}

template <class T>
std::optional<int64_t> whole(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!(std::abs(value) < 0x1p62) || value != std::floor(value)) return std::nullopt;
  }
  return static_cast<int64_t>(value);
}

template <class T>
std::optional<std::vector<int64_t>> elements(std::string_view bytes) {
  std::vector<int64_t> values;
  for (; bytes.size() >= sizeof(T); bytes.remove_prefix(sizeof(T))) {
    T element;
    bytes.copy(reinterpret_cast<char*>(&element), sizeof(T));
    const std::optional<int64_t> value = whole(element);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

std::optional<std::vector<int64_t>> numpy_integers(const PickleValue& value) {
  const std::optional<NumpyData> data = numpy_data(value);
  if (!data) return std::nullopt;
  const auto& [type, bytes] = *data;
  if (type == "b1" || type == "u1") return elements<uint8_t>(bytes);
  if (type == "i1") return elements<int8_t>(bytes);
  if (type == "u2") return elements<uint16_t>(bytes);
  if (type == "i2") return elements<int16_t>(bytes);
  if (type == "u4") return elements<uint32_t>(bytes);
  if (type == "i4") return elements<int32_t>(bytes);
  if (type == "i8" || type == "u8") return elements<int64_t>(bytes);
  if (type == "f4") return elements<float>(bytes);
  if (type == "f8") return elements<double>(bytes);
  return std::nullopt;
}

std::optional<int64_t> one_integer(const PickleValue& value) {
  if (value.kind == Kind::kInteger) return value.integer;
  if (value.kind == Kind::kFloat) return whole(value.real);
  const std::optional<std::vector<int64_t>> scalar = numpy_integers(value);
  return scalar && scalar->size() == 1 ? std::optional(scalar->front()) : std::nullopt;
}

}  // namespace

std::optional<std::string> pickled_bytes(const PickleValue& value) {
  if (std::optional<NumpyData> data = numpy_data(value); data && data->type == "u1") return std::move(data->bytes);
  return plain_bytes(value);
}

std::optional<std::vector<int64_t>> pickled_integers(const PickleValue& value) {
  if (value.kind != Kind::kSequence) return numpy_integers(value);
  std::vector<int64_t> values;
  for (const PickleValue* item : value.items) {
    const std::optional<int64_t> integer = one_integer(*item);
    if (!integer) return std::nullopt;
    values.push_back(*integer);
  }
  return values;
}

}  // namespace throng
