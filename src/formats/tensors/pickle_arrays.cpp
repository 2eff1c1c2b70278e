// Recognises the calls by which a pickle would rebuild bytes or a NumPy array, and extracts their data.
#include <algorithm>
#include <cmath>

#include "formats/bytes/byte_reader.hpp"
#include "formats/tensors/numpy_array.hpp"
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
  const PickleValue* shape = nullptr;  ///< null for a scalar
  bool is_fortran_order = false;
};

/// An array's state is (version, shape, type, whether in Fortran's order, data).
bool is_numpy_array(const PickleValue& value) {
  return is_numpy_call(value, "multiarray._reconstruct") && value.state != nullptr && value.state->items.size() == 5;
}

/// The data of a little-endian NumPy array or scalar, and nothing for any other value.
std::optional<NumpyData> numpy_data(const PickleValue& value) {
  const PickleValue* type = nullptr;
  const PickleValue* data = nullptr;
  NumpyData found;
  if (is_numpy_array(value)) {
    found = {.shape = value.state->items[1], .is_fortran_order = value.state->items[3]->integer != 0};
    type = value.state->items[2];
    data = value.state->items[4];
  } else if (is_numpy_call(value, "numeric._frombuffer") && value.items.size() >= 4) {
    found = {.shape = value.items[2], .is_fortran_order = value.items[3]->text == "F"};
    type = value.items[1];
    data = value.items[0];
  } else if (is_numpy_call(value, "multiarray.scalar") && value.items.size() == 2) {
    type = value.items[0];
    data = value.items[1];
  }
  if (type == nullptr || !type->is_call_of("numpy.dtype") || type->items.empty()) return std::nullopt;
  if (type->state != nullptr && type->state->items.size() > 1 && type->state->items[1]->text == ">") {
    return std::nullopt;
  }
  std::optional<std::string> bytes = plain_bytes(*data);
  if (!bytes) return std::nullopt;
  return NumpyData{type->items[0]->text, std::move(*bytes), found.shape, found.is_fortran_order};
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
  const std::string_view type = data->type;
  const std::string& bytes = data->bytes;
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

std::optional<StoredTensor> unpack_numpy(const PickleValue& value, int64_t& bytes_left) {
  constexpr size_t kMostDimensions = 64;
  std::optional<NumpyData> data = bytes_left >= 0 ? numpy_data(value) : std::nullopt;
  if (!data) return std::nullopt;
  bytes_left -= std::ssize(data->bytes) + 1;
  if (bytes_left < 0) return std::nullopt;
  std::vector<int64_t> shape;
  if (data->shape != nullptr) {
    if (data->shape->items.size() > kMostDimensions) return std::nullopt;
    for (const PickleValue* size : data->shape->items) shape.push_back(size->integer);
  }
  StoredTensor array = describe_numpy_array(data->type, std::move(shape), data->is_fortran_order);
  const std::optional<int64_t> extent = extent_bytes(array);
  if (!extent || *extent > std::ssize(data->bytes)) return std::nullopt;
  if (array.type == StoredType::kText && array.elements() > 0) {
    array.texts = numpy_texts(data->type, data->bytes, data->bytes.size() / array.elements());
    array.texts.resize(array.elements());
  }
  array.unpacked = std::make_shared<const std::string>(std::move(data->bytes));
  return array;
}

/// Collects the items of a list into one array, as numpy.array() would.
class ListUnpacker {
 public:
  explicit ListUnpacker(int64_t& bytes_left) : bytes_left_(bytes_left) {}

  std::optional<StoredTensor> unpack(const PickleValue& list) {
    std::optional<std::vector<int64_t>> item_shape;
    for (const PickleValue* item : list.items) {
      std::optional<std::vector<int64_t>> shape = add_item(*item);
      if (!shape || (item_shape && shape != item_shape)) return std::nullopt;
      item_shape = std::move(shape);
    }
    if (!item_shape) return std::nullopt;
    item_shape->insert(item_shape->begin(), std::ssize(list.items));
    StoredTensor array = describe_numpy_array("", std::move(*item_shape), false);
    array.type = type_;
    if (type_ == StoredType::kInt64 && has_unsigned_) {
      array.type = has_negative_ ? StoredType::kOther : StoredType::kUInt64;
    }
    array.texts = std::move(texts_);
    array.unpacked = std::make_shared<const std::string>(std::move(bytes_));
    return array;
  }

 private:
  /// Returns the item's shape, or nothing if it is no array's element.
  std::optional<std::vector<int64_t>> add_item(const PickleValue& item) {
    if (item.kind == Kind::kSequence) {
      const bool is_flat = std::ranges::all_of(item.items, [this](const PickleValue* one) { return add_scalar(*one); });
      return is_flat && !item.items.empty() ? std::optional(std::vector{std::ssize(item.items)}) : std::nullopt;
    }
    if (item.kind != Kind::kObject) return add_scalar(item) ? std::optional(std::vector<int64_t>()) : std::nullopt;
    const std::optional<StoredTensor> array = unpack_numpy(item, bytes_left_);
    if (!array || array->shape.size() > 1 || array->elements() == 0) return std::nullopt;
    note_type(array->type);
    bytes_.append(*array->unpacked, 0, *extent_bytes(*array));
    texts_.insert(texts_.end(), array->texts.begin(), array->texts.end());
    return array->shape;
  }

  bool add_scalar(const PickleValue& value) {
    bytes_left_ -= std::ssize(value.text) + int64_t{sizeof(int64_t)};
    if (bytes_left_ < 0) return false;
    if (value.is_string()) {
      note_type(StoredType::kText);
      texts_.emplace_back(value.text);
    } else if (value.kind == Kind::kFloat) {
      note_type(StoredType::kFloat64);
      append_little_endian(bytes_, value.real);
    } else if (value.kind == Kind::kInteger || value.kind == Kind::kUnsigned) {
      note_type(StoredType::kInt64);
      append_little_endian(bytes_, value.integer);
      has_unsigned_ = has_unsigned_ || value.kind == Kind::kUnsigned;
      has_negative_ = has_negative_ || (value.kind == Kind::kInteger && value.integer < 0);
    } else {
      note_type(StoredType::kOther);
      return value.kind == Kind::kNone || value.kind == Kind::kOpaque;
    }
    return true;
  }

  /// A list of mixed types is kept as an array that cannot be read, so that a user who wants it is told.
  void note_type(StoredType type) {
    type_ = std::exchange(is_empty_, false) || type == type_ ? type : StoredType::kOther;
  }

  int64_t& bytes_left_;
  StoredType type_ = StoredType::kOther;
  bool is_empty_ = true;
  bool has_unsigned_ = false;
  bool has_negative_ = false;
  std::string bytes_;
  std::vector<std::string> texts_;
};

}  // namespace

std::optional<StoredTensor> pickled_array(const PickleValue& value, int64_t& bytes_left) {
  // An array of Python objects holds a list of them.
  const PickleValue& list = is_numpy_array(value) ? *value.state->items[4] : value;
  return list.kind == Kind::kSequence ? ListUnpacker(bytes_left).unpack(list) : unpack_numpy(value, bytes_left);
}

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
