#include "formats/tensors/safetensors.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/bytes/byte_reader.hpp"

namespace throng {
namespace {

using nlohmann::json;

constexpr const char* kMetadataKey = "__metadata__";

StoredType type_named(const std::string& name) {
  using enum StoredType;
  static const std::map<std::string, StoredType> types = {
      {"BOOL", kBool},  {"U8", kUInt8},    {"I8", kInt8},       {"I16", kInt16},   {"I32", kInt32},
      {"I64", kInt64},  {"F16", kFloat16}, {"BF16", kBFloat16}, {"F32", kFloat32}, {"F64", kFloat64},
      {"U16", kUInt16}, {"U32", kUInt32},  {"U64", kUInt64}};
  const auto found = types.find(name);
  return found == types.end() ? kOther : found->second;
}

std::vector<int64_t> counts(const json& list, const ByteReader& in) {
  if (!list.is_array() || !std::ranges::all_of(list, &json::is_number_unsigned)) {
    in.fail("its index holds a bad number");
  }
  return list.get<std::vector<int64_t>>();
}

/// `in` stands at the start of the data.
StoredTensor tensor_of(const std::string& name, const json& entry, const ByteReader& in) {
  StoredTensor tensor{name, type_named(entry.at("dtype").get<std::string>()), counts(entry.at("shape"), in)};
  tensor.strides = row_major_strides(tensor.shape);
  const std::optional<int64_t> extent = extent_bytes(tensor);
  const std::vector<int64_t> span = counts(entry.at("data_offsets"), in);
  if (!extent || span.size() != 2 || span[0] < 0 || span[1] < span[0] ||
      (tensor.type != StoredType::kOther && span[1] - span[0] != *extent)) {
    in.fail(fmt::format("the shape of \"{}\" does not match its data", name));
  }
  if (span[1] > std::ssize(in.rest())) in.fail(fmt::format("it ends before the data of \"{}\"", name));
  tensor.offset = static_cast<int64_t>(in.position()) + span[0];
  return tensor;
}

}  // namespace

bool is_safetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes[8] == '{' && ByteReader(bytes, "").read<uint64_t>() <= kSafetensorsIndexLimit;
}

TensorFile read_safetensors(const MappedFile& file) {
  ByteReader in(file.bytes(), file.path().string());
  const std::string_view text = in.take(in.read<uint64_t>());
  TensorFile result{file};
  try {
    const json index = json::parse(text, [&](int depth, json::parse_event_t, json&) {
      if (depth > 3) in.fail("its index nests too deeply");
      return true;
    });
    for (const auto& [name, entry] : index.items()) {
      if (name != kMetadataKey) {
        result.tensors.push_back(tensor_of(name, entry, in));
      } else if (!entry.is_null()) {
        result.metadata = entry.get<Metadata>();
      }
    }
  } catch (const json::exception&) {
    in.fail("its index is not that of a safetensors file");
  }
  std::ranges::stable_sort(result.tensors, {}, &StoredTensor::offset);
  return result;
}

void write_safetensors(const Path& path, const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  // The widest type first, so that every tensor is aligned without the gaps that the format forbids.
  std::vector<NamedTensor> sorted = tensors;
  std::ranges::stable_sort(sorted, std::greater(), [](const NamedTensor& t) { return size_of(t.values.type); });
  json index = {{kMetadataKey, metadata}};
  index[kMetadataKey]["format"] = "pt";
  int64_t offset = 0;
  for (const auto& [name, shape, values] : sorted) {
    require(values.type == DType::kFloat32 || values.type == DType::kInt64, "a saved tensor must be fp32 or int64");
    index[name] = {{"dtype", values.type == DType::kInt64 ? "I64" : "F32"},
                   {"shape", shape},
                   {"data_offsets", {offset, offset + values.bytes()}}};
    offset += values.bytes();
  }
  std::string text = index.dump();
  text.resize(ceil_div(std::ssize(text), 8) * 8, ' ');

  std::string bytes;
  bytes.reserve(8 + text.size() + offset);
  append_little_endian<uint64_t>(bytes, text.size());
  bytes += text;
  for (const NamedTensor& tensor : sorted) bytes += tensor.bytes();
  write_file(path, bytes);
}

}  // namespace throng
