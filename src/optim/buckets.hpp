// Sums the flat gradients over the ranks in pieces, last rows first, so that the backward pass hides the transfers.
#pragma once

#include <vector>

#include "comm/collectives.hpp"
#include "device/array.hpp"

namespace throng {

/// A bucket's size. MPI takes as much again for each one under way.
int64_t bucket_bytes(Space space);

class Buckets {
 public:
  Buckets(Buffer gradients, bool in_bf16, const Device& device, Collectives& ranks);

  /// The rows from `row` on are final. Starts the buckets that this completes, in a fixed order, and never blocks.
  void ready_from(int64_t row);
  /// Starts the others and waits for all.
  void finish();

 private:
  Buffer gradients_;
  Array narrowed_;  ///< what travels, if that is bf16
  Collectives& ranks_;
  std::vector<Range> buckets_;
  std::vector<Ticket> started_;
};

}  // namespace throng
