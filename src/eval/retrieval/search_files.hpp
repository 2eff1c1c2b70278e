// The files of one search, with labels that mean the same in all of them.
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

/// Each side is its files' rows, one file after another. Data sets that were packed apart number their classes apart,
/// so labels are compared by name if every labelled file has names, and otherwise by number. Throws an InputError.
SearchFiles open_search_files(const std::vector<std::string>& queries, const std::vector<std::string>& gallery);

}  // namespace throng
