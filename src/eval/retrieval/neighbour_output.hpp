// The file that `retrieve --out` names, in the format that its ending asks for.
#pragma once

#include <optional>

#include "eval/retrieval/neighbour_file.hpp"
#include "eval/retrieval/neighbour_table.hpp"
#include "eval/retrieval/search_files.hpp"
#include "io/output_file.hpp"

namespace throng {

/// Every call is collective.
class NeighbourOutput {
 public:
  /// Call it before the search. `files` and `search` must outlive it.
  NeighbourOutput(const Path& path, bool force, const SearchFiles& files, const Search& search, int64_t k);

  void write(const NeighbourLists& lists);
  void commit(const Retrieval& retrieval);

 private:
  const SearchFiles& files_;
  OutputFile output_;
  std::optional<NeighbourFile> hdf5_;
  std::optional<NeighbourTable> table_;
};

}  // namespace throng
