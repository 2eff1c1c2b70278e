#include "formats/pt2/archive.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "formats/archives/zip_writer.hpp"
#include "formats/pt2/json.hpp"

namespace throng::pt2 {
namespace {

constexpr std::string_view kFormatMember = "archive_format";
constexpr std::string_view kMemberBefore28 = "serialized_exported_program.json";
constexpr std::string_view kExportAgain = "Export the model again with PyTorch 2.9 or later, best by throng-import.";
constexpr std::string_view kWrittenFolder = "model/";

int64_t element_bytes(ScalarType type) {
  constexpr std::array<int64_t, 13> kBytes{1, 1, 2, 4, 8, 2, 4, 8, 4, 8, 16, 1, 2};
  return kBytes.at(static_cast<size_t>(type) - 1);
}

std::string below_top_folder(const std::string& name) { return name.substr(name.find('/') + 1); }

std::vector<int64_t> fixed_sizes(const Json& sizes) {
  std::vector<int64_t> values;
  for (const Json& size : items(sizes)) values.push_back(integer(size.at("as_int")));
  return values;
}

Json as_fixed_sizes(const std::vector<int64_t>& values) {
  Json sizes = Json::array();
  for (const int64_t value : values) sizes.push_back({{"as_int", value}});
  return sizes;
}

/// Such a name is safe to write into another zip.
bool is_plain_name(const std::string& name) {
  return !name.empty() && name.size() < 200 &&
         std::ranges::all_of(name, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; });
}

Record read_record(const Archive& archive, const std::string& name, const Json& entry, const std::string& folder) {
  if (entry.at("use_pickle").get<bool>()) {
    throw InputError(
        "{} keeps \"{}\" as a pickle, which Throng does not open. Make it a plain tensor, and export again.",
        archive.what(), name);
  }
  const Json& meta = entry.at("tensor_meta");
  check_layout(archive, meta.at("layout"));
  if (!is_plain_name(text(entry.at("path_name")))) archive.fail(fmt::format("\"{}\" lies in an odd place", name));
  Record record{.member = folder + text(entry.at("path_name")),
                .type = scalar_type(archive, meta.at("dtype")),
                .shape = fixed_sizes(meta.at("sizes")),
                .strides = fixed_sizes(meta.at("strides")),
                .is_parameter = entry.at("is_param").get<bool>(),
                .requires_grad = meta.at("requires_grad").get<bool>()};
  const StoredTensor in_elements{.type = StoredType::kUInt8, .shape = record.shape, .strides = record.strides};
  const std::optional<int64_t> extent = extent_bytes(in_elements);
  const int64_t first = integer(meta.at("storage_offset").at("as_int"));
  if (!extent || first < 0 || first > int64_t{1} << 50) {
    archive.fail(fmt::format("\"{}\" has impossible sizes or strides", name));
  }
  if (*extent > 0) record.bytes = {first * element_bytes(record.type), (first + *extent) * element_bytes(record.type)};
  return record;
}

}  // namespace

bool is_differentiable(ScalarType type) { return type >= ScalarType::kFloat16 && type != ScalarType::kBool; }

bool is_archive(std::string_view bytes) {
  if (!bytes.starts_with("PK\x03\x04")) return false;
  try {
    return std::ranges::any_of(zip_members(bytes, ""), [](const auto& member) {
      return below_top_folder(member.first) == kFormatMember || member.first.ends_with(kMemberBefore28);
    });
  } catch (const InputError&) {
    return false;  // whoever opens it next reports the damage
  }
}

Archive::Archive(std::string_view zip, std::string what, Kind kind) : what_(std::move(what)), kind_(kind) {
  for (const auto& [name, member] : zip_members(zip, what_)) {
    if (name.ends_with(kMemberBefore28)) throw InputError("{} is from PyTorch 2.7 or earlier. {}", what_, kExportAgain);
    if (!members_.emplace(below_top_folder(name), member).second) fail("it holds several archives");
  }
  if (!has(kMainGraph.graph)) {
    throw InputError("{} holds no exported program named \"model\". It may be compiled, by AOTInductor. {}", what_,
                     kExportAgain);
  }
  if (!has(kWeightIndex))
    throw InputError("{} keeps its weights as a pickle, as PyTorch 2.8 does. {}", what_, kExportAgain);
  if (has("byteorder") && bytes("byteorder") != "little") fail("its numbers are big-endian");
  weights_ = read_index(kWeightIndex);
}

std::string_view Archive::bytes(const std::string& member) const {
  const auto found = members_.find(member);
  if (found == members_.end()) fail("it lacks " + member);
  if (found->second.compressed) {
    throw InputError("{} was zipped again with compression. Use the file as it was saved, or `zip -0`.", what_);
  }
  if (zip_crc(found->second.bytes) != found->second.crc) fail(member + " fails its checksum");
  return found->second.bytes;
}

void Archive::fail(std::string_view fault) const {
  throw InputError("{} is damaged or of another kind: {}. Copy it again, or export it again.", what_, fault);
}

Records Archive::read_index(const std::string& index) const {
  const bool is_state_dict = index == kWeightIndex;
  return read_json(*this, index, [&](const Json& json) {
    Records records;
    for (const auto& [name, entry] : fields(json.at("config"))) {
      const Record& record = records[name] = read_record(*this, name, entry, index.substr(0, index.rfind('/') + 1));
      const bool is_copied = is_state_dict && record.is_fp32_parameter();
      if (is_copied && kind_ == Kind::kDefinition) continue;
      if (!has(record.member)) fail("it lacks " + record.member);
      // With strides of 0, a few bytes could stand for more weights than any memory holds.
      const int64_t copy_bytes = is_state_dict ? StoredTensor{.shape = record.shape}.elements() : 0;
      if (std::max(record.bytes.end, copy_bytes) > std::ssize(members_.at(record.member).bytes)) {
        fail(fmt::format("\"{}\" reaches past the {} bytes of {}", name, bytes(record.member).size(), record.member));
      }
    }
    return records;
  });
}

std::map<std::string, std::string_view> Archive::defining_members() const {
  std::set<std::string> names{std::string(kFormatMember), "archive_version", ".data/version", "byteorder", kWeightIndex,
                              kDescriptionMember,         kTokenizerMember};
  for (const auto& [name, record] : weights_) {
    if (!record.is_fp32_parameter()) names.insert(record.member);
  }
  for (const GraphMembers& graph : {kMainGraph, kTrainingGraph, kTextGraph, kTextTrainingGraph}) {
    if (!has(graph.graph)) continue;
    names.insert({graph.graph, graph.constants});
    for (const auto& [name, record] : constants(graph)) names.insert(record.member);
  }
  std::map<std::string, std::string_view> members{{"data/sample_inputs/model.pt", ""}};
  for (const std::string& name : names) {
    if (has(name)) members[name] = bytes(name);
  }
  return members;
}

TensorFile state_dict(const Archive& archive, const MappedFile& file) {
  TensorFile tensors{file};
  std::map<std::string, std::string_view> checked;
  for (const auto& [name, record] : archive.weights()) {
    if (!record.is_fp32_array() && (record.type != ScalarType::kInt64 || record.bytes.empty())) continue;
    if (!checked.contains(record.member)) checked[record.member] = archive.bytes(record.member);
    file.release_pages();
    tensors.tensors.push_back({.name = name,
                               .type = record.is_fp32_array() ? StoredType::kFloat32 : StoredType::kInt64,
                               .shape = record.shape,
                               .strides = record.strides,
                               .offset = checked[record.member].data() - file.bytes().data() + record.bytes.begin});
  }
  return tensors;
}

std::string definition_of(const Archive& archive, const std::map<std::string, std::string>& replaced) {
  std::string definition;
  ZipWriter zip(definition);
  for (const auto& [name, bytes] : archive.defining_members()) {
    zip.add(std::string(kWrittenFolder) + name, replaced.contains(name) ? std::string_view(replaced.at(name)) : bytes);
  }
  zip.close();
  return definition;
}

void write_archive(const Path& path, const Archive& definition, const std::vector<NamedTensor>& weights,
                   std::string_view description) {
  std::map<std::string, std::string_view> members = definition.defining_members();
  std::map<const void*, std::string> member_of_memory;
  const std::string index = read_json(definition, kWeightIndex, [&](Json json) {
    for (const NamedTensor& tensor : weights) {
      Json& entry = json.at("config").at(tensor.name);
      std::string fresh = fmt::format("trained_{}", member_of_memory.size());
      while (definition.has("data/weights/" + fresh)) fresh += '_';
      entry["path_name"] = member_of_memory.try_emplace(tensor.values.data, fresh).first->second;
      entry["tensor_meta"]["strides"] = as_fixed_sizes(row_major_strides(tensor.shape));
      entry["tensor_meta"]["storage_offset"] = {{"as_int", 0}};
      members["data/weights/" + text(entry["path_name"])] = tensor.bytes();
    }
    return json.dump();
  });
  members[kWeightIndex] = index;
  members[kDescriptionMember] = description;

  PendingFile pending(path);
  ZipWriter zip(pending.path());
  for (const auto& [name, bytes] : members) zip.add(std::string(kWrittenFolder) + name, bytes);
  zip.close();
  pending.commit();
}

}  // namespace throng::pt2
