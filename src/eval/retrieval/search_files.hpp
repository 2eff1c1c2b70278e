// Opens the files of one search, and makes their labels mean the same in all of them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "search/embeddings.hpp"

namespace throng {

struct SearchFiles {
  std::unique_ptr<Embeddings> queries;
  std::unique_ptr<Embeddings> gallery;  ///< null when the queries are searched against each other
};

/// Each side is the concatenation of its files' rows. Separately packed data sets number their classes separately, so
/// labels are compared by name if every labelled file has names, and otherwise by number. Throws an InputError.
SearchFiles open_search_files(const std::vector<std::string>& queries, const std::vector<std::string>& gallery);

}  // namespace throng
