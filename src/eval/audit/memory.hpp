// An audit's memory, which is fixed before it starts and does not grow with the set.
#pragma once

#include "eval/audit/audit.hpp"

namespace throng::audit {

struct AuditMemory {
  WorkingMemory working;
  int64_t planned_bytes = 0;  ///< the most host memory that a rank will hold
};

/// Runs the model once, to see what it takes. `limit_bytes` is the most that a rank may hold, or 0 for the default.
/// Throws an AgreedError if that is too little. Collective.
AuditMemory plan_memory(const Request& request, ImageEmbedder& embedder, int64_t limit_bytes,
                        const Communicator& ranks);

}  // namespace throng::audit
