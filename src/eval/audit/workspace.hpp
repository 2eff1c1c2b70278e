// What every stage of an audit works with.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "comm/collectives.hpp"
#include "eval/audit/scratch_table.hpp"
#include "io/io_queue.hpp"

namespace throng::audit {

/// The findings' sorter lives throughout, beside either one search or one other sorter.
struct WorkingMemory {
  int64_t host_bytes = 0;
  int64_t gpu_bytes = 0;  ///< what a search may take of a GPU's own memory

  int64_t findings_bytes() const { return host_bytes / 4; }
  int64_t stage_bytes() const { return host_bytes - findings_bytes(); }
};

/// A row of a gallery, and its cosine with a query.
struct Hit {
  int64_t row = -1;  ///< -1 where there is none
  double cosine = -1;

  explicit operator bool() const { return row >= 0; }
};

/// Best first.
using Hits = std::array<Hit, 6>;

struct Workspace {
  const Communicator& ranks;
  Device device;
  Collectives& collectives;
  IoQueue& io;
  Path scratch;  ///< a folder that all ranks see
  WorkingMemory memory;
  mutable int64_t files = 0;

  /// A name in the scratch folder that has not been used. All ranks must ask equally often.
  Path new_path() const { return scratch / std::to_string(files++); }
  template <class Row>
  Table<Row> new_table() const {
    return {new_path(), ranks};
  }

  /// Each query's nearest rows of the gallery, in the same parts as the queries. A row of zeros is near nothing. If
  /// both are the same table, a query does not find itself. Collective.
  Table<Hits> nearest(const VectorTable& queries, const VectorTable& gallery) const;

  /// Calls `work` with `rows` in slabs, and then with empty ones until it has been called equally often on all ranks.
  /// So `work` may communicate. Collective.
  void in_step(Range rows, const std::function<void(Range slab)>& work) const;
};

}  // namespace throng::audit
