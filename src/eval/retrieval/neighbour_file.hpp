// The HDF5 file of a search's results, which all ranks write together.
#pragma once

#include <optional>

#include "eval/retrieval/row_names.hpp"
#include "io/hdf5.hpp"
#include "search/retrieval.hpp"

namespace throng {

/// Every call is collective, and calls HDF5 on this thread.
class NeighbourFile {
 public:
  NeighbourFile(const Path& path, const Search& search, int64_t k);

  /// Writes these queries' rows of `ids` and `scores`, which are [queries, k] int64 and fp64.
  void write(const NeighbourLists& lists);
  /// Adds `ranks` and `gallery_ranks`, if the search computed them, and `query_names` and `gallery_names`, if that side
  /// has names. Closes the file.
  void finish(const Retrieval& retrieval, const RowNames& queries, const RowNames& gallery);

 private:
  const Communicator& ranks_;
  std::optional<h5::File> file_;
  std::optional<h5::Dataset> ids_;
  std::optional<h5::Dataset> scores_;
};

}  // namespace throng
