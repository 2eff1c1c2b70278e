// Opens the files of one search.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "eval/retrieval/common_labels.hpp"
#include "eval/retrieval/row_names.hpp"
#include "eval/retrieval/search_rules.hpp"

namespace throng {

struct SearchFiles {
  std::vector<std::unique_ptr<EmbeddingFile>> files;
  std::unique_ptr<CommonLabels> labels;
  std::unique_ptr<Embeddings> queries;
  std::unique_ptr<Embeddings> gallery;  ///< null when the queries are searched against each other
  std::vector<const RowMarks*> marks;   ///< those that each of the two holds; none without rules
  std::optional<RowNames> query_names;
  std::optional<RowNames> gallery_names;  ///< without a gallery, the queries' too
};

/// Each side is the concatenation of its files' rows. Logs what it takes from each file. Collective.
SearchFiles open_search_files(const std::vector<std::string>& queries, const std::vector<std::string>& gallery,
                              const LabelOptions& options, const SearchRules& rules, const Communicator& ranks);

/// Whether all labelled rows are of one class, so that the metrics would say nothing. Rows without a label count as
/// another class only in a gallery apart from the queries, where they are distractors. Collective.
bool is_one_class(const Embeddings& queries, const Embeddings& gallery, const Communicator& ranks);

}  // namespace throng
