// A search's results as CSV, with a line for each neighbour of each query.
#pragma once

#include <optional>

#include "eval/retrieval/row_names.hpp"
#include "formats/tables/csv_writer.hpp"
#include "search/retrieval.hpp"

namespace throng {

/// Each rank looks up the names of its own lists, and rank 0 writes. Every call is collective.
class NeighbourTable {
 public:
  /// The names and `ranks` must outlive it.
  NeighbourTable(const Path& path, const RowNames& queries, const RowNames& gallery, const Communicator& ranks);

  void write(const NeighbourLists& lists);
  void finish();

 private:
  std::string lines_of(const NeighbourLists& lists, Range queries) const;

  const RowNames& queries_;
  const RowNames& gallery_;
  const Communicator& ranks_;
  std::optional<CsvWriter> file_;  ///< on rank 0
};

}  // namespace throng
