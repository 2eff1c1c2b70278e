// The bytes that each rank sends in a step. Open MPI's own count of them is held against this in the tests.
#pragma once

#include <cstdint>

#include "plan/memory_plan.hpp"

namespace throng {

struct Traffic {
  int64_t gradient_bytes = 0;  ///< the backbone's gradients and batch statistics
  int64_t head_bytes = 0;      ///< whatever the objective exchanges
  int64_t image_bytes = 0;     ///< encoded images, from the rank that read them to the one that decodes them

  int64_t total() const { return gradient_bytes + head_bytes + image_bytes; }
};

/// What each of `ranks` ranks sends for a buffer of `bytes`. A reduce-scatter takes as much as an all-gather.
constexpr int64_t sent_in_all_gather(int64_t bytes, int64_t ranks) { return bytes * (ranks - 1) / ranks; }
constexpr int64_t sent_in_all_reduce(int64_t bytes, int64_t ranks) { return 2 * sent_in_all_gather(bytes, ranks); }

Traffic traffic_of(const Deck& deck, const MemoryPlan& plan, int rank);

/// That of the rank that sends most.
Traffic busiest_traffic(const Deck& deck, const MemoryPlan& plan);

}  // namespace throng
