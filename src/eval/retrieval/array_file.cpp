#include "eval/retrieval/array_file.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "eval/retrieval/names_file.hpp"
#include "formats/tensors/npy.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/tensors/torch_file.hpp"
#include "formats/tensors/vecs.hpp"
#include "io/hdf5_sources.hpp"
#include "io/hdf5_strings.hpp"

namespace throng {
namespace {

/// One tensor, or a Python list of them: of rows or single labels, which are stacked, or of batches, which are joined.
struct TensorList {
  std::vector<const StoredTensor*> parts;
  std::vector<int64_t> ends;  ///< [parts] the row at which each ends
  std::vector<int64_t> shape;
};

class TensorReader final : public StoredArrayReader {
 public:
  TensorReader(const TensorFile& file, const TensorList& list) : file_(file), list_(list) {}

  ElementKind kind() const override {
    const StoredType type = list_.parts[0]->type;
    if (type == StoredType::kText) return ElementKind::kText;
    if (type == StoredType::kUInt64) return ElementKind::kUInt64;
    if (is_floating(type)) return size_of(type) > 4 ? ElementKind::kWideFloat : ElementKind::kNarrowFloat;
    return size_of(type) > 2 ? ElementKind::kWideInteger : ElementKind::kNarrowInteger;
  }

  void read(Range rows, Buffer to) const override {
    if (rows.empty()) return;
    to = to.reshaped(rows.size(), to.size() / rows.size());
    for (size_t part = std::ranges::upper_bound(list_.ends, rows.begin) - list_.ends.begin(); part < list_.ends.size();
         ++part) {
      const Range whole{part == 0 ? 0 : list_.ends[part - 1], list_.ends[part]};
      if (whole.begin >= rows.end) break;
      const StoredTensor& tensor = *list_.parts[part];
      const Range common = whole.intersect(rows);
      const bool is_one_row = tensor.shape.size() < list_.shape.size();
      read_part(tensor, is_one_row ? Range{0, tensor.rows()} : common.shifted(-whole.begin),
                to.slice(common.shifted(-rows.begin)));
    }
  }

  std::vector<std::string> texts() const override {
    std::vector<std::string> all;
    for (const StoredTensor* part : list_.parts) all.insert(all.end(), part->texts.begin(), part->texts.end());
    return all;
  }

  std::vector<std::string> texts(Range rows) const override {
    std::vector<std::string> some;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const size_t part = std::ranges::upper_bound(list_.ends, row) - list_.ends.begin();
      some.push_back(list_.parts.at(part)->texts.at(row - (part == 0 ? 0 : list_.ends[part - 1])));
    }
    return some;
  }

 private:
  void read_part(const StoredTensor& tensor, Range rows, Buffer to) const {
    if (to.type == DType::kInt64) return file_.read(tensor, rows, std::span(to.as<int64_t>(), to.size()));
    if (to.type == DType::kFloat64) return file_.read(tensor, rows, std::span(to.as<double>(), to.size()));
    file_.read(tensor, rows, std::span(to.as<float>(), to.size()));
  }

  const TensorFile& file_;
  const TensorList& list_;
};

class Tensors final : public ArrayFile {
 public:
  explicit Tensors(TensorFile file) : file_(std::move(file)) {
    for (const StoredTensor& tensor : file_.tensors) lists_[tensor.name] = {{&tensor}, {tensor.rows()}, tensor.shape};
    for (const StoredTensor& tensor : file_.tensors) {
      if (tensor.name == "0" || tensor.name.ends_with(".0")) join_list(tensor.name.substr(0, tensor.name.size() - 1));
    }
  }

  Shapes shapes() const override {
    Shapes shapes;
    for (const auto& [name, list] : lists_) shapes[name] = list.shape;
    return shapes;
  }
  char separator() const override { return '.'; }

  std::unique_ptr<StoredArrayReader> open(const std::string& name) const override {
    const TensorList& list = lists_.at(name);
    if (list.parts[0]->type == StoredType::kOther) {
      throw InputError("{} holds \"{}\" in a type that is not read, or in several. Save it as float32, int64 or text.",
                       file_.file.path().string(), name);
    }
    return std::make_unique<TensorReader>(file_, list);
  }

 private:
  /// Joins the tensors `prefix`0, `prefix`1 and so on, if they are alike.
  void join_list(const std::string& prefix) {
    TensorList list;
    for (auto item = lists_.find(prefix + "0"); item != lists_.end();
         item = lists_.find(prefix + std::to_string(list.parts.size()))) {
      list.parts.push_back(item->second.parts[0]);
    }
    const std::string name = prefix.empty() ? "" : prefix.substr(0, prefix.size() - 1);
    const StoredTensor& first = *list.parts[0];
    const bool holds_labels = !is_floating(first.type) || name.ends_with("labels");
    const bool are_batches = first.shape.size() > (holds_labels ? 0 : 1);
    list.shape = first.shape;
    if (!are_batches) list.shape.insert(list.shape.begin(), 0);
    list.shape[0] = 0;
    for (const StoredTensor* part : list.parts) {
      const bool is_alike =
          part->type == first.type && part->shape.size() == first.shape.size() &&
          std::equal(part->shape.begin() + (are_batches ? 1 : 0), part->shape.end(), list.shape.begin() + 1);
      if (!is_alike) return;
      list.ends.push_back(list.shape[0] += are_batches ? part->rows() : 1);
    }
    lists_.emplace(name, std::move(list));
  }

  TensorFile file_;
  std::map<std::string, TensorList> lists_;
};

class Hdf5Reader final : public StoredArrayReader {
 public:
  Hdf5Reader(h5::Dataset dataset, std::string what)
      : dataset_(std::move(dataset)), what_(std::move(what)), files_(h5::source_files(dataset_)) {
    dataset_.require_known_filters();
  }

  ElementKind kind() const override {
    if (h5::holds_strings(dataset_)) return ElementKind::kText;
    if (dataset_.is_uint64()) return ElementKind::kUInt64;
    const DType type = dataset_.type();
    if (type == DType::kFloat32) return ElementKind::kNarrowFloat;
    if (type == DType::kFloat64) return ElementKind::kWideFloat;
    return type == DType::kUInt8 ? ElementKind::kNarrowInteger : ElementKind::kWideInteger;
  }

  void read(Range rows, Buffer to) const override {
    if (to.type != DType::kInt64 || !dataset_.is_uint64()) return dataset_.read(rows, to);
    dataset_.read_bits(rows, std::span(to.as<int64_t>(), to.size()));
  }

  std::vector<std::string> texts() const override { return h5::read_strings(dataset_, what_); }
  std::vector<std::string> texts(Range rows) const override { return h5::read_strings(dataset_, rows, what_); }
  std::set<Path> linked_files() const override { return files_; }

 private:
  h5::Dataset dataset_;
  std::string what_;
  std::set<Path> files_;
};

class Hdf5Arrays final : public ArrayFile {
 public:
  explicit Hdf5Arrays(const Path& path) : file_(h5::File::open(path)) {}

  Shapes shapes() const override {
    Shapes shapes;
    for (const std::string& name : file_.dataset_names()) shapes[name] = file_.dataset(name).shape();
    return shapes;
  }
  char separator() const override { return '/'; }

  std::unique_ptr<StoredArrayReader> open(const std::string& name) const override {
    return std::make_unique<Hdf5Reader>(file_.dataset(name),
                                        fmt::format("cannot read \"{}\" of {}", name, file_.path().string()));
  }

  std::string attribute(const std::string& name) const override {
    try {
      return file_.has_attribute(name) ? file_.text_attribute(name) : "";
    } catch (const Error&) {
      return {};  // another tool's, which is no text
    }
  }

 private:
  h5::File file_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_array_file(const Path& path) {
  const MappedFile file(path, "the embeddings");
  const std::string_view bytes = file.bytes();
  if (bytes.empty()) throw InputError("{} is empty. Write the embeddings again.", path.string());
  if (is_npy(bytes)) return with_names_file(std::make_unique<Tensors>(read_npy(file)), path);
  if (is_npz(bytes)) return std::make_unique<Tensors>(read_npz(file));
  if (h5::File::is_hdf5(path) || bytes.starts_with("\x89HDF")) return std::make_unique<Hdf5Arrays>(path);
  if (is_torch_file(bytes)) {
    return std::make_unique<Tensors>(read_torch_file(file, TorchContents::kTensorsArraysAndLists));
  }
  if (is_named_vecs(path)) return std::make_unique<Tensors>(read_vecs(file));
  if (is_safetensors(bytes)) return std::make_unique<Tensors>(read_safetensors(file));
  throw InputError(
      "{} is not a .npy, .npz, .fvecs, safetensors, PyTorch or HDF5 file. Save the embeddings as one of these.",
      path.string());
}

}  // namespace throng
