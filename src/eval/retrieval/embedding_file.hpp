// Finds the embeddings and their labels and names among a file's arrays.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "eval/embed/provenance.hpp"
#include "eval/retrieval/array_file.hpp"
#include "search/embeddings.hpp"

namespace throng {

class EmbeddingFile final : public Embeddings {
 public:
  /// `source` is FILE or FILE:ARRAY. Without a name it takes the array `embeddings`, or else the only matrix. Labels
  /// are the array `labels_name` beside it, or failing that `labels`; for "query_features", one that starts with
  /// "query_" comes first. Reads no rows. Throws an InputError.
  EmbeddingFile(const std::string& source, const std::string& labels_name);

  void read(Range rows, Buffer to) const override { values_->read(rows, to); }
  /// The labels as they are stored, which for uint64 means bit for bit. With text labels each row gets its own number,
  /// and class_names() maps that to the text.
  void read_labels(Range rows, std::span<int64_t> to) const override;

  bool has_text_labels() const { return labels_ && label_kind_ == ElementKind::kText; }
  bool has_uint64_labels() const { return labels_ && label_kind_ == ElementKind::kUInt64; }
  bool has_class_names() const { return has_text_labels() || class_names_ != nullptr; }
  /// The name of each label, in Unicode's NFC.
  std::vector<std::string> class_names() const;

  /// Each row's class as text: its label's name, or else its number. Empty for a row without a label.
  std::vector<std::string> classes(Range rows) const;
  /// Whether the labels are the classes in a .npy's names file.
  bool is_labelled_by_names_file() const { return is_labelled() && !file_->names_file().empty(); }
  /// From now on the rows match nothing, though they keep their classes().
  void ignore_labels();

  /// Whether the rows have names: in the array `names`, or in a .npy's names file.
  bool has_names() const { return names_ != nullptr; }
  std::vector<std::string> names(Range rows) const;
  /// How `embed` made the file, if it says.
  const std::optional<Provenance>& provenance() const { return provenance_; }

  /// Whether it says that its rows are captions, which are then their names.
  bool holds_captions() const { return provenance_ && provenance_->model.is_text; }

  /// The full name of the array `name` beside the embeddings, found as the labels are, if it has one value a row.
  /// Otherwise it is empty, and open_beside() gives null.
  std::string name_beside(const std::string& name) const;
  std::unique_ptr<StoredArrayReader> open_beside(const std::string& name) const;

  const Path& path() const { return path_; }
  /// path(), and any other file that it links to for the arrays that are read.
  std::set<Path> files() const;
  const std::string& array() const { return array_; }
  /// The labels' array without its group, or empty.
  const std::string& labels_name() const { return labels_name_; }
  /// What was taken from the file, for the log.
  const std::string& reading() const { return reading_; }
  /// The other arrays that have one value a row.
  const std::vector<std::string>& possible_labels() const { return possible_labels_; }

 private:
  void open(const std::string& source, const std::string& labels_name);
  void open_labels(const std::string& source, const ArrayFile::Shapes& shapes, const std::string& wanted);
  void open_names();
  void read_stored_labels(Range rows, std::span<int64_t> to) const;
  /// What the names of the arrays beside the embeddings start with: "val/" for "val/query_features".
  std::string group_prefix() const;
  /// What follows that in the names of this side's own arrays: "query_" for "query" or "query_features".
  std::string side_prefix() const;

  Path path_;
  std::string array_;
  std::unique_ptr<ArrayFile> file_;
  std::unique_ptr<StoredArrayReader> values_;
  std::unique_ptr<StoredArrayReader> labels_;
  std::unique_ptr<StoredArrayReader> class_names_;
  std::unique_ptr<StoredArrayReader> names_;
  mutable std::vector<std::string> known_class_names_;  ///< read when classes() first needs them
  std::optional<Provenance> provenance_;
  ElementKind label_kind_ = ElementKind::kWideInteger;
  std::string labels_name_;
  std::string reading_;
  std::vector<std::string> possible_labels_;
};

}  // namespace throng
