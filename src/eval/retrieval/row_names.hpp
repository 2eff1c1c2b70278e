// The names and classes of the rows of one side of a search.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "eval/retrieval/embedding_file.hpp"

namespace throng {

struct RowName {
  std::string name;        ///< the row's number, if its file has no names
  std::string class_name;  ///< empty for none
};

/// The side is its files' rows end to end. Nothing here communicates, or holds a row.
class RowNames {
 public:
  /// The files must outlive it.
  explicit RowNames(std::vector<const EmbeddingFile*> files);

  int64_t rows() const { return first_rows_.back(); }
  /// Whether any of the files has names.
  bool has_names() const;

  std::vector<std::string> names(Range rows) const;
  /// `rows` may come in any order, and repeat. Those that lie close together are read at once. A negative one, as at
  /// the end of a list that is not full, gets an empty name.
  std::vector<RowName> look_up(std::span<const int64_t> rows) const;

 private:
  std::vector<const EmbeddingFile*> files_;
  std::vector<int64_t> first_rows_{0};  ///< [files + 1]
};

}  // namespace throng
