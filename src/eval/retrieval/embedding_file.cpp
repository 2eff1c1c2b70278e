#include "eval/retrieval/embedding_file.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>

#include "core/error.hpp"
#include "formats/tensors/npy.hpp"
#include "formats/tensors/safetensors.hpp"
#include "formats/tensors/torch_file.hpp"
#include "io/hdf5_strings.hpp"

namespace throng {
namespace {

using Shape = std::vector<int64_t>;
using Shapes = std::map<std::string, Shape>;

constexpr int64_t kMostDimensions = 1 << 20;
constexpr size_t kMostNamesShown = 12;

struct Source {
  std::string text;  ///< as the user gave it
  Path path;
  std::string array;  ///< what follows the colon in FILE:ARRAY, or empty
};

Source parse_source(const std::string& text) {
  std::error_code ignored;
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || std::filesystem::exists(text, ignored)) return {text, text, ""};
  const std::string array = text.substr(colon + 1);
  return {text, text.substr(0, colon), array.starts_with('/') ? array.substr(1) : array};
}

[[noreturn]] void refuse_choice(const Source& source, const Shapes& shapes, std::string_view problem) {
  std::vector<std::string> listed;
  for (const auto& [name, shape] : shapes) {
    if (listed.size() < kMostNamesShown) listed.push_back(fmt::format("\"{}\" ({})", name, fmt::join(shape, " x ")));
  }
  if (listed.empty()) throw InputError("{} holds no array. Write the embeddings again.", source.path.string());
  throw InputError("{0} {1}. It holds {2}. Choose one, as in {0}:NAME.", source.path.string(), problem,
                   fmt::join(listed, ", "));
}

/// Returns the name of the array that holds the embeddings, having checked that it is a matrix and not empty.
std::string choose_array(const Source& source, const Shapes& shapes) {
  std::string chosen = source.array.empty() ? "embeddings" : source.array;
  if (!shapes.contains(chosen)) {
    if (!source.array.empty()) refuse_choice(source, shapes, fmt::format("has no array \"{}\"", chosen));
    std::vector<std::string> candidates;
    for (const auto& [name, shape] : shapes) {
      if (shapes.size() == 1 || (shape.size() == 2 && name != "labels")) candidates.push_back(name);
    }
    if (candidates.size() != 1)
      refuse_choice(source, shapes, "has neither an array \"embeddings\" nor just one matrix");
    chosen = candidates.front();
  }
  const Shape& shape = shapes.at(chosen);
  if (std::ranges::count(shape, 0) > 0) {
    throw InputError("{} is empty: its shape is ({}). Write the embeddings again.", source.text,
                     fmt::join(shape, ", "));
  }
  if (shape.size() != 2 || shape[1] > kMostDimensions) {
    throw InputError("{} has the shape ({}). Save a matrix with a row for each item, of at most {} dimensions.",
                     source.text, fmt::join(shape, ", "), kMostDimensions);
  }
  return chosen;
}

/// The full name of the array `wanted` in the same HDF5 group or state dict as `chosen`.
std::string beside(const std::string& chosen, char separator, const char* wanted) {
  return chosen.substr(0, chosen.rfind(separator) + 1) + wanted;
}

void check_labels(const Source& source, const Shape& shape, int64_t rows) {
  if (shape == Shape{rows} || shape == Shape{rows, 1}) return;
  throw InputError("{} has {} rows, but labels of the shape ({}). Store one label a row, or none.", source.text, rows,
                   fmt::join(shape, ", "));
}

/// Converts labels that a tool stored as floating point, and refuses any that is not a whole number.
void convert_labels(const Embeddings& file, Range rows, const std::vector<double>& stored, std::span<int64_t> to) {
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (!(std::abs(stored[i]) < 0x1p53) || stored[i] != std::floor(stored[i])) {
      throw InputError("{}: the label {} is no whole number. Store integers, with -1 for none.",
                       file.locate(rows.begin + i), stored[i]);
    }
    to[i] = static_cast<int64_t>(stored[i]);
  }
}

class TensorEmbeddings final : public EmbeddingFile {
 public:
  TensorEmbeddings(const Source& source, TensorFile file) : file_(std::move(file)) {
    Shapes shapes;
    for (const StoredTensor& tensor : file_.tensors) shapes[tensor.name] = tensor.shape;
    values_ = file_.find(choose_array(source, shapes));
    labels_ = file_.find(beside(values_->name, '.', "labels"));
    if (labels_ != nullptr) check_labels(source, labels_->shape, values_->rows());
    const bool needs_fp64 = size_of(values_->type) > (is_floating(values_->type) ? 4 : 2);
    describe({source.text, values_->rows(), values_->shape[1], needs_fp64, labels_ != nullptr});
  }

  void read(Range rows, Buffer to) const override {
    if (to.type == DType::kFloat64) return file_.read(*values_, rows, std::span(to.as<double>(), to.size()));
    file_.read(*values_, rows, std::span(to.as<float>(), to.size()));
  }
  void read_labels(Range rows, std::span<int64_t> to) const override {
    if (labels_ == nullptr) return std::fill(to.begin(), to.end(), -1);
    if (!is_floating(labels_->type)) return file_.read(*labels_, rows, to);
    std::vector<double> stored(to.size());
    file_.read(*labels_, rows, std::span(stored));
    convert_labels(*this, rows, stored, to);
  }

 private:
  TensorFile file_;
  const StoredTensor* values_;
  const StoredTensor* labels_;
};

class Hdf5Embeddings final : public EmbeddingFile {
 public:
  explicit Hdf5Embeddings(const Source& source) : file_(h5::File::open(source.path)) {
    Shapes shapes;
    for (const std::string& name : file_.dataset_names()) shapes[name] = file_.dataset(name).shape();
    chosen_ = choose_array(source, shapes);
    values_ = file_.dataset(chosen_);
    if (shapes.contains(beside(chosen_, '/', "labels"))) labels_ = file_.dataset(beside(chosen_, '/', "labels"));
    if (labels_) check_labels(source, labels_->shape(), values_->rows());
    const bool needs_fp64 = values_->type() != DType::kFloat32 && values_->type() != DType::kUInt8;
    describe({source.text, values_->rows(), values_->columns(), needs_fp64, labels_.has_value()});
  }

  bool has_text_labels() const override { return labels_ && h5::holds_strings(*labels_); }

  void read(Range rows, Buffer to) const override { values_->read(rows, to); }
  /// With text labels, each row gets its own number as a label, and class_names() maps that to the text.
  void read_labels(Range rows, std::span<int64_t> to) const override {
    if (!labels_) return std::fill(to.begin(), to.end(), -1);
    if (has_text_labels()) return std::iota(to.begin(), to.end(), rows.begin);
    if (labels_->type() != DType::kFloat32 && labels_->type() != DType::kFloat64) {
      return labels_->read(rows, host_buffer(to));
    }
    std::vector<double> stored(to.size());
    labels_->read(rows, host_buffer(stored));
    convert_labels(*this, rows, stored, to);
  }
  std::vector<std::string> class_names() const override {
    const std::string array = beside(chosen_, '/', has_text_labels() ? "labels" : "class_names");
    if (!file_.has_dataset(array) || !h5::holds_strings(file_.dataset(array))) return {};
    return h5::read_strings(file_.dataset(array), fmt::format("cannot read \"{}\" of {}", array, name()));
  }

 private:
  h5::File file_;
  std::string chosen_;
  std::optional<h5::Dataset> values_;
  std::optional<h5::Dataset> labels_;
};

std::unique_ptr<EmbeddingFile> open_hdf5(const Source& source) {
  try {
    return std::make_unique<Hdf5Embeddings>(source);
  } catch (const InputError&) {
    throw;
  } catch (const Error& damage) {
    throw InputError("{}. Write or copy the file again.", damage.what());
  }
}

}  // namespace

std::unique_ptr<EmbeddingFile> open_embedding_file(const std::string& source) {
  const Source parsed = parse_source(source);
  const MappedFile file(parsed.path, "the embeddings");
  const std::string_view bytes = file.bytes();
  if (bytes.empty()) throw InputError("{} is empty. Write the embeddings again.", parsed.path.string());
  if (is_npy(bytes)) return std::make_unique<TensorEmbeddings>(parsed, read_npy(file));
  if (h5::File::is_hdf5(parsed.path) || bytes.starts_with("\x89HDF")) return open_hdf5(parsed);
  if (parsed.path.extension() != ".npz" && (is_torch_file(bytes) || is_safetensors(bytes))) {
    return std::make_unique<TensorEmbeddings>(parsed, open_tensor_file(parsed.path, "the embeddings"));
  }
  throw InputError("{} is not a .npy, safetensors, PyTorch or HDF5 file. Save the embeddings as one of these.",
                   parsed.path.string());
}

}  // namespace throng
