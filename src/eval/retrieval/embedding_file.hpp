// Finds the embeddings and their labels among a file's arrays.
#pragma once

#include <memory>
#include <string>
#include <vector>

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
  ElementKind label_kind_ = ElementKind::kWideInteger;
  std::string labels_name_;
  std::string reading_;
  std::vector<std::string> possible_labels_;
};

}  // namespace throng
