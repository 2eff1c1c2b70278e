// How well clusters agree with the labels that the rows already have.
#pragma once

#include "eval/cluster/assignments.hpp"
#include "eval/cluster/row_stream.hpp"

namespace throng {

/// Of the rows that have a label. All is 0 if none has.
struct Agreement {
  int64_t rows = 0;
  int64_t classes = 0;
  double purity = 0;  ///< the share of rows that have their cluster's commonest label
  double nmi = 0;     ///< the mutual information of clusters and labels, over the mean of their entropies
};

/// Counts by sorting across the ranks, in `memory_bytes` and files named after `scratch`. Collective.
Agreement measure_agreement(const RowStream& rows, const Assignments& assignments, int64_t memory_bytes,
                            const Path& scratch, const Communicator& ranks);

}  // namespace throng
