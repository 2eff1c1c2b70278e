#include "formats/tensors/torch_file.hpp"

#include <algorithm>
#include <array>

#include "formats/archives/archive.hpp"
#include "formats/bytes/byte_reader.hpp"
#include "formats/tensors/pickle.hpp"

namespace throng {
namespace {

using Kind = PickleValue::Kind;
using Storages = std::map<std::string_view, ZipMember>;

constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

struct StorageClass {
  std::string_view name;
  StoredType type;
  int64_t element_bytes;
};

constexpr auto kStorageClasses = std::to_array<StorageClass>({
    {"FloatStorage", StoredType::kFloat32, 4},
    {"HalfStorage", StoredType::kFloat16, 2},
    {"BFloat16Storage", StoredType::kBFloat16, 2},
    {"DoubleStorage", StoredType::kFloat64, 8},
    {"LongStorage", StoredType::kInt64, 8},
    {"IntStorage", StoredType::kInt32, 4},
    {"ShortStorage", StoredType::kInt16, 2},
    {"CharStorage", StoredType::kInt8, 1},
    {"ByteStorage", StoredType::kUInt8, 1},
    {"BoolStorage", StoredType::kBool, 1},
    {"ComplexFloatStorage", StoredType::kOther, 8},
    {"ComplexDoubleStorage", StoredType::kOther, 16},
    {"QInt32Storage", StoredType::kOther, 4},
});

/// Types that came after the storage classes are an argument of their own.
StoredType newer_type(std::string_view name, StoredType otherwise) {
  if (name == "torch.uint16") return StoredType::kUInt16;
  if (name == "torch.uint32") return StoredType::kUInt32;
  return name == "torch.uint64" ? StoredType::kUInt64 : otherwise;
}

/// What a persistent id says: ("storage", class, key, device, elements), and in old files a view into it.
struct StorageId {
  StorageClass of{"", StoredType::kOther, 1};
  std::string_view key;
  int64_t first = 0;
};

std::optional<StorageId> storage_id(const PickleValue& value) {
  if (value.kind != Kind::kPersistent) return std::nullopt;
  const auto& fields = value.state->items;
  if (fields.size() < 5 || fields[0]->text != "storage" || fields[1]->kind != Kind::kGlobal) return std::nullopt;
  StorageId id{.key = fields[2]->text};
  const std::string_view name = fields[1]->text.substr(fields[1]->text.rfind('.') + 1);
  if (const auto* known = std::ranges::find(kStorageClasses, name, &StorageClass::name);
      known != kStorageClasses.end()) {
    id.of = *known;
  }
  if (fields.size() > 5 && fields[5]->items.size() == 3) id.first = fields[5]->items[1]->integer;
  return id;
}

/// The call that makes the tensor, under the wrappers of parameters and subclasses. Null for anything else.
const PickleValue* tensor_call(const PickleValue& value) {
  if (value.kind != Kind::kObject) return nullptr;
  const PickleValue* inner = &value;
  if (value.text.starts_with("torch._utils._rebuild_parameter") && !value.items.empty()) inner = value.items[0];
  const bool plain = inner->kind == Kind::kObject && inner->text.starts_with("torch._utils._rebuild_tensor");
  if (plain) return inner;
  const bool subclass = inner->is_call_of("torch._tensor._rebuild_from_type_v2") && inner->items.size() > 2 &&
                        inner->items[0]->text.starts_with("torch._utils._rebuild_tensor");
  return subclass ? inner->items[2] : nullptr;
}

/// Finds the tensors in a pickle, and places them in the file.
class TensorSearch {
 public:
  TensorSearch(const MappedFile& file, const Storages& storages, TorchContents wanted)
      : result_{file},
        storages_(storages),
        wanted_(wanted),
        bytes_left_(kMostPickleGrowth * std::ssize(file.bytes())) {}

  TensorFile run(const PickleValue& root) && {
    visit(root, "");
    result_.file.release_pages();
    return std::move(result_);
  }

 private:
  void visit(const PickleValue& value, const std::string& name) {
    if (const PickleValue* call = tensor_call(value)) return add(call->items, name);
    if (wanted_ == TorchContents::kTensorsArraysAndLists && add_array(value, name)) return;
    if (std::ranges::find(path_, &value) != path_.end()) return;
    if (std::ssize(path_) == kTorchDepthLimit) refuse("nests its containers too deeply");
    path_.push_back(&value);
    if (value.kind == Kind::kSequence) {
      for (size_t i = 0; i < value.items.size(); ++i) visit_child(*value.items[i], name, std::to_string(i));
    } else if (const PickleValue* state = value.kind == Kind::kObject ? value.state : nullptr; is_module(state)) {
      for (const char* part : {"_parameters", "_buffers", "_modules"}) {
        if (const PickleValue* members = state->find(part)) visit_entries(*members, name);
      }
    } else {
      if (result_.tensors.empty()) take_metadata(value);
      visit_entries(value, name);
    }
    path_.pop_back();
  }

  /// That of the first state dict, which a user may have saved again inside a dict of their own.
  void take_metadata(const PickleValue& dict) {
    const PickleValue* notes = dict.state != nullptr ? dict.state->find(kTorchMetadataAttribute) : nullptr;
    if (notes == nullptr || !result_.metadata.empty()) return;
    for (const auto& [key, value] : notes->entries) {
      if (std::max(key->text.size(), value->text.size()) > kTorchNameLimit) continue;
      if (result_.metadata.size() < kTorchNameLimit) result_.metadata.emplace(key->text, value->text);
    }
  }

  bool add_array(const PickleValue& value, const std::string& name) {
    std::optional<StoredTensor> array = pickled_array(value, bytes_left_);
    if (bytes_left_ < 0) refuse("holds too many values");
    if (!array) return false;
    if (result_.tensors.size() == kTorchTensorLimit) refuse("holds too many tensors");
    array->name = name;
    result_.tensors.push_back(std::move(*array));
    return true;
  }

  bool is_module(const PickleValue* state) {
    if (state == nullptr) return false;
    spend(std::ssize(state->entries));
    return state->find("_modules") != nullptr;
  }

  void visit_entries(const PickleValue& dict, const std::string& name) {
    // Python 2 passed an OrderedDict its pairs as an argument.
    if (dict.is_call_of("collections.OrderedDict") && dict.items.size() == 1) {
      for (const PickleValue* pair : dict.items[0]->items) {
        spend(1);
        if (pair->items.size() == 2) visit_child(*pair->items[1], name, pair->items[0]->text);
      }
    }
    for (const auto& [key, value] : dict.entries) {
      visit_child(*value, name, key->kind == Kind::kInteger ? std::to_string(key->integer) : key->text);
    }
  }

  void visit_child(const PickleValue& child, const std::string& parent, std::string_view key) {
    spend(1);
    if (child.items.empty() && child.entries.empty() && child.state == nullptr) return;
    if (parent.size() + key.size() >= kTorchNameLimit) return;  // so long a key is not the name of a weight
    visit(child, parent.empty() ? std::string(key) : fmt::format("{}.{}", parent, key));
  }

  /// Bounds the search, since containers that share their items can have an exponential number of paths.
  void spend(int64_t visits) {
    visits_ += visits;
    if (visits_ > kPickleInstructionLimit) refuse("holds too many values");
  }

  /// Adds the tensor that PyTorch would rebuild from these `arguments`: a storage, an offset, a shape and strides.
  void add(const std::vector<const PickleValue*>& arguments, const std::string& name) {
    if (result_.tensors.size() == kTorchTensorLimit) refuse("holds too many tensors");
    const std::optional<StorageId> id = arguments.size() >= 4 ? storage_id(*arguments[0]) : std::nullopt;
    if (!id) damaged(name, "has no storage");
    const auto storage = storages_.find(id->key);
    if (storage == storages_.end()) damaged(name, "lacks its data");
    const auto& [bytes, crc, compressed] = storage->second;

    StoredTensor tensor{name, id->of.type, dimensions(*arguments[2], name), dimensions(*arguments[3], name)};
    if (arguments.size() > 6) tensor.type = newer_type(arguments[6]->text, tensor.type);
    const std::optional<int64_t> extent = extent_bytes(tensor);
    const std::string_view file = result_.file.bytes();
    const auto inside = [&](int64_t count) { return count >= 0 && count <= std::ssize(file); };
    if (!extent || !inside(id->first) || !inside(arguments[1]->integer) || !inside(tensor.elements())) {
      damaged(name, "has an impossible shape");
    }
    const int64_t skipped = (id->first + arguments[1]->integer) * size_of(tensor.type);
    if (*extent > 0 && skipped + *extent > std::ssize(bytes)) damaged(name, "reaches beyond its data");
    if (*extent > 0) tensor.offset = bytes.data() - file.data() + skipped;
    if (crc != 0 && *extent == std::ssize(bytes)) tensor.crc = crc;  // torch.save can be told to leave them 0
    result_.tensors.push_back(std::move(tensor));
  }

  std::vector<int64_t> dimensions(const PickleValue& tuple, const std::string& name) const {
    constexpr size_t kMostDimensions = 64;
    const auto is_integer = [](const PickleValue* item) { return item->kind == Kind::kInteger; };
    if (tuple.kind != Kind::kSequence || tuple.items.size() > kMostDimensions ||
        !std::ranges::all_of(tuple.items, is_integer)) {
      damaged(name, "has an impossible shape");
    }
    return *pickled_integers(tuple);
  }

  [[noreturn]] void refuse(std::string_view fault) const {
    throw InputError("{} {}. Save the state dict alone.", result_.file.path().string(), fault);
  }

  [[noreturn]] void damaged(const std::string& name, std::string_view fault) const {
    throw InputError("{} is damaged: the tensor \"{}\" {}. Copy it again.", result_.file.path().string(), name, fault);
  }

  TensorFile result_;
  const Storages& storages_;
  TorchContents wanted_;
  int64_t bytes_left_;
  std::vector<const PickleValue*> path_;
  int64_t visits_ = 0;
};

[[noreturn]] void refuse_big_endian(const std::string& what) {
  throw InputError("{} was saved on a big-endian machine. Load it with PyTorch on this one, and save it again.", what);
}

TensorFile read_zip(const MappedFile& file, TorchContents wanted) {
  const std::string what = file.path().string();
  const std::map<std::string, ZipMember> members = zip_members(file.bytes(), what);
  const auto index = std::ranges::find_if(members, [](const auto& member) {
    return member.first.ends_with("/data.pkl") && std::ranges::count(member.first, '/') == 1;
  });
  if (index == members.end()) {
    throw InputError("{} is a zip file, but not one that torch.save wrote. Unpack it, and name a file in it.", what);
  }
  const std::string folder(index->first.substr(0, index->first.find('/') + 1));
  Storages storages;
  for (const auto& [name, member] : members) {
    const bool is_storage = name.starts_with(folder + "data/");
    if (member.compressed && (is_storage || name == index->first)) {
      throw InputError("{} was compressed after it was saved. Load it with PyTorch, and save it again.", what);
    }
    if (name == folder + "byteorder" && member.bytes == "big") refuse_big_endian(what);
    if (is_storage) storages[std::string_view(name).substr(folder.size() + 5)] = member;
  }
  if (index->second.crc != 0 && index->second.crc != zip_crc(index->second.bytes)) {
    throw InputError("{} is damaged: its index fails its checksum. Copy it again.", what);
  }
  return TensorSearch(file, storages, wanted).run(Pickle(index->second.bytes, what).root());
}

/// Five pickles (a magic number, a version, the machine, the object, the storages' keys), and then the storages, each
/// after the count of its elements.
TensorFile read_legacy(const MappedFile& file, TorchContents wanted) {
  const std::string what = file.path().string();
  ByteReader in(file.bytes(), what);
  std::deque<Pickle> pickles;
  while (pickles.size() < 5) in.take(pickles.emplace_back(in.rest(), what).size());
  const PickleValue* little_endian = pickles[2].root().find("little_endian");
  if (little_endian != nullptr && little_endian->integer == 0) refuse_big_endian(what);

  // Every storage's size is needed to find the next, even if it belongs to an object that the search skips.
  std::map<std::string_view, int64_t> element_bytes;
  for (const PickleValue& value : pickles[3].values()) {
    if (const std::optional<StorageId> id = storage_id(value)) element_bytes[id->key] = id->of.element_bytes;
  }
  Storages storages;
  for (const PickleValue* key : pickles[4].root().items) {
    const auto elements = in.read<uint64_t>();
    if (!element_bytes.contains(key->text)) in.fail("it holds data that belong to no tensor");
    if (elements > in.rest().size()) in.fail("it ends too soon");
    storages[key->text].bytes = in.take(elements * element_bytes[key->text]);
  }
  return TensorSearch(file, storages, wanted).run(pickles[3].root());
}

}  // namespace

bool is_torch_file(std::string_view bytes) {
  // From protocol 4 on, a frame's header comes before the magic number.
  const bool legacy = bytes.starts_with('\x80') && bytes.substr(0, 32).find(kLegacyMagic) != std::string_view::npos;
  return legacy || bytes.starts_with("PK\3\4");
}

TensorFile read_torch_file(const MappedFile& file, TorchContents wanted) {
  return file.bytes().starts_with("PK") ? read_zip(file, wanted) : read_legacy(file, wanted);
}

}  // namespace throng
