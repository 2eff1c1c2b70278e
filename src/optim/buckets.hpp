// Sums the flat gradients over the ranks in buckets, as PyTorch's DDP does, so that the transfers overlap the
// backward pass.
#pragma once

#include <vector>

#include "comm/collectives.hpp"
#include "device/array.hpp"

namespace throng {

/// The size of a bucket. MPI needs as much memory again for each one that is under way.
int64_t bucket_bytes(Space space);

class Buckets {
 public:
  Buckets(Buffer gradients, bool in_bf16, const Device& device, Collectives& ranks);

  void begin_step() { started_.clear(); }
  /// The rows from `row` on are final. Starts the buckets that this completes, in a fixed order, and never blocks.
  void ready_from(int64_t row);
  /// Starts the remaining buckets, and waits for all.
  void finish();

 private:
  Buffer gradients_;  ///< [parameter_rows, kColumns] fp32
  Array narrowed_;    ///< the same in bf16, if the gradients travel in that
  Collectives& ranks_;
  std::vector<Range> buckets_;   ///< their rows, last rows first
  std::vector<Ticket> started_;  ///< of the first so many buckets
};

}  // namespace throng
