#include "eval/retrieval/embedding_file.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"

namespace throng {
namespace {

using Shape = std::vector<int64_t>;
using Shapes = ArrayFile::Shapes;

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

/// Whether `name` is as in "features.3", and so a part of another array.
bool is_list_item(const Shapes& shapes, const std::string& name) {
  const size_t dot = name.rfind('.');
  return !name.empty() && shapes.contains(dot == std::string::npos ? "" : name.substr(0, dot));
}

/// Returns the name of the array that holds the embeddings, having checked that it is a matrix and not empty.
std::string choose_array(const Source& source, const Shapes& shapes, const std::string& labels_name) {
  std::string chosen = source.array.empty() ? "embeddings" : source.array;
  if (!shapes.contains(chosen)) {
    if (!source.array.empty()) refuse_choice(source, shapes, fmt::format("has no array \"{}\"", chosen));
    std::vector<std::string> candidates;
    for (const auto& [name, shape] : shapes) {
      if (shapes.size() == 1 || (shape.size() == 2 && name != labels_name && !is_list_item(shapes, name)))
        candidates.push_back(name);
    }
    if (candidates.size() != 1) {
      refuse_choice(source, shapes, "has neither an array \"embeddings\" nor just one matrix");
    }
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

/// The arrays that may describe the rows of `array`. In a file of `cluster`, none of its own labels or names a
/// centroid.
Shapes shapes_for(const ArrayFile& file, const std::string& array) {
  Shapes shapes = file.shapes();
  if (array != "centroids" || !shapes.contains("sizes") || !shapes.contains("scores")) return shapes;
  for (const char* name : {"labels", "names", "scores", "sizes"}) shapes.erase(name);
  return shapes;
}

bool has_one_value_a_row(const Shape& shape, int64_t rows) { return shape == Shape{rows} || shape == Shape{rows, 1}; }

}  // namespace

EmbeddingFile::EmbeddingFile(const std::string& source, const std::string& labels_name) {
  try {
    open(source, labels_name);
  } catch (const InputError&) {
    throw;
  } catch (const FileError&) {
    throw;
  } catch (const Error& damage) {
    throw InputError("{}. Write or copy the file again.", damage.what());
  }
}

void EmbeddingFile::open(const std::string& source, const std::string& labels_name) {
  const Source parsed = parse_source(source);
  file_ = open_array_file(path_ = parsed.path);
  const Shapes shapes = file_->shapes();
  array_ = choose_array(parsed, shapes, labels_name);
  const Shape& shape = shapes.at(array_);
  values_ = file_->open(array_);
  const ElementKind kind = values_->kind();
  if (kind == ElementKind::kText) throw InputError("{} holds text. Store the embeddings as floats.", source);
  reading_ = fmt::format("{} x {}{}", shape[0], shape[1], array_.empty() ? "" : fmt::format(" in \"{}\"", array_));
  provenance_ = Provenance::read([this](const std::string& name) { return file_->attribute(name); });
  open_labels(source, shapes_for(*file_, array_), labels_name);
  const bool needs_fp64 = kind != ElementKind::kNarrowFloat && kind != ElementKind::kNarrowInteger;
  describe({source, shape[0], shape[1], needs_fp64, labels_ != nullptr});
  open_names();
}

void EmbeddingFile::open_names() {
  try {
    names_ = open_beside("names");
    if (names_ && names_->kind() != ElementKind::kText) names_.reset();
    if (names_) names_->texts({0, 1});
  } catch (const Error&) {
    names_.reset();  // names that cannot be read do not hinder a search
  }
  if (provenance_) std::erase(possible_labels_, "names");
  if (!file_->names_file().empty()) reading_ += fmt::format(", with the names in {}", file_->names_file().string());
}

std::vector<std::string> EmbeddingFile::names(Range rows) const {
  return rows.empty() ? std::vector<std::string>() : names_->texts(rows);
}

void EmbeddingFile::ignore_labels() { describe({name(), rows(), dimensions(), needs_fp64(), /*is_labelled=*/false}); }

std::string EmbeddingFile::group_prefix() const { return array_.substr(0, array_.rfind(file_->separator()) + 1); }

std::string EmbeddingFile::side_prefix() const {
  const std::string own_name = array_.substr(group_prefix().size());
  return own_name.substr(0, own_name.rfind('_')) + '_';
}

std::string EmbeddingFile::name_beside(const std::string& name) const {
  const Shapes shapes = shapes_for(*file_, array_);
  for (const std::string& full : {group_prefix() + side_prefix() + name, group_prefix() + name}) {
    if (shapes.contains(full)) return has_one_value_a_row(shapes.at(full), rows()) ? full : "";
  }
  return "";
}

std::unique_ptr<StoredArrayReader> EmbeddingFile::open_beside(const std::string& name) const {
  const std::string full = name_beside(name);
  return full.empty() ? nullptr : file_->open(full);
}

void EmbeddingFile::open_labels(const std::string& source, const Shapes& shapes, const std::string& wanted) {
  const int64_t rows = shapes.at(array_)[0];
  const std::string group = group_prefix();
  const std::string side = side_prefix();
  for (const std::string& name : {side + wanted, wanted, side + "labels", std::string("labels")}) {
    if (labels_name_.empty() && shapes.contains(group + name)) labels_name_ = name;
  }
  for (const auto& [name, shape] : shapes) {
    const bool is_other = name != array_ && name != group + labels_name_ && !is_list_item(shapes, name);
    if (is_other && name.starts_with(group) && has_one_value_a_row(shape, rows)) {
      possible_labels_.push_back(name.substr(group.size()));
    }
  }
  if (labels_name_.empty() && shapes.contains(group + wanted + ".0")) {
    throw InputError("{} has labels in batches of unlike types or shapes. Join them into one tensor.", source);
  }
  if (labels_name_.empty()) {
    reading_ += ", without labels";
    return;
  }
  if (const Shape& labels = shapes.at(group + labels_name_); !has_one_value_a_row(labels, rows)) {
    throw InputError("{} has {} rows, but labels of the shape ({}). Store one label a row, or none.", source, rows,
                     fmt::join(labels, ", "));
  }
  labels_ = file_->open(group + labels_name_);
  label_kind_ = labels_->kind();
  if (labels_name_ == "labels" && shapes.contains(group + "class_names")) {
    class_names_ = file_->open(group + "class_names");
    if (class_names_->kind() != ElementKind::kText) class_names_.reset();
  }
  reading_ += file_->names_file().empty() ? fmt::format(", labelled by the {} in \"{}\"",
                                                        has_text_labels() ? "text" : "numbers", group + labels_name_)
                                          : ", labelled by its classes";
}

void EmbeddingFile::read_labels(Range rows, std::span<int64_t> to) const {
  is_labelled() ? read_stored_labels(rows, to) : std::fill(to.begin(), to.end(), -1);
}

void EmbeddingFile::read_stored_labels(Range rows, std::span<int64_t> to) const {
  if (has_text_labels()) return std::iota(to.begin(), to.end(), rows.begin);
  if (label_kind_ != ElementKind::kNarrowFloat && label_kind_ != ElementKind::kWideFloat) {
    return labels_->read(rows, host_buffer(to));
  }
  // Beyond this, neighbouring whole numbers share a float, so that classes may have merged when they were stored.
  const double most = label_kind_ == ElementKind::kNarrowFloat ? 0x1p24 : 0x1p53;
  std::vector<double> stored(to.size());
  labels_->read(rows, host_buffer(stored));
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (!(std::abs(stored[i]) <= most) || stored[i] != std::floor(stored[i])) {
      throw InputError(
          "{}: the label {} is no whole number that its type holds exactly. Store integers, with -1 for none.",
          locate(rows.begin + i), stored[i]);
    }
    to[i] = static_cast<int64_t>(stored[i]);
  }
}

std::vector<std::string> EmbeddingFile::class_names() const {
  std::vector<std::string> names = (has_text_labels() ? labels_ : class_names_)->texts();
  for (std::string& name : names) name = composed(name);
  return names;
}

std::vector<std::string> EmbeddingFile::classes(Range rows) const {
  if (!labels_ || rows.empty()) return std::vector<std::string>(rows.size());
  if (has_text_labels()) return labels_->texts(rows);
  if (class_names_ && known_class_names_.empty()) known_class_names_ = class_names_->texts();
  std::vector<int64_t> labels(rows.size());
  read_stored_labels(rows, labels);
  std::vector<std::string> texts;
  for (const int64_t label : labels) {
    if (Range{0, std::ssize(known_class_names_)}.contains(label)) {
      texts.push_back(known_class_names_[label]);
    } else if (has_uint64_labels()) {
      texts.push_back(std::to_string(static_cast<uint64_t>(label)));
    } else {
      texts.push_back(label == -1 ? "" : std::to_string(label));
    }
  }
  return texts;
}

std::set<Path> EmbeddingFile::files() const {
  std::set<Path> all{path_};
  for (const StoredArrayReader* reader : {values_.get(), labels_.get(), class_names_.get(), names_.get()}) {
    if (reader != nullptr) all.merge(reader->linked_files());
  }
  return all;
}

}  // namespace throng
