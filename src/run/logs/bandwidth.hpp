// How fast ranks exchange the memory that they compute in.
#pragma once

#include <array>
#include <cstdint>

#include "comm/collectives.hpp"

namespace throng {

/// In an exchange every rank sends to the next and receives from the one before.
enum class Pattern { kAllReduce, kAllGather, kReduceScatter, kExchange };

constexpr std::array kPatterns{Pattern::kAllReduce, Pattern::kAllGather, Pattern::kReduceScatter, Pattern::kExchange};
const char* name_of(Pattern pattern);

struct Timing {
  int64_t bytes = 0;   ///< of the larger buffer
  double seconds = 0;  ///< for one operation, on the slowest rank
  /// What each rank sends in a second if the operation runs as a ring, so that it compares with a link's rate on any
  /// number of ranks. nccl-tests calls it bus bandwidth.
  double bus_bytes_per_s = 0;
};

/// Collective over `ranks`, which are those of `link`. The mean of `repeats` operations on at least `bytes` of fp32
/// values, after one that is not timed.
Timing time_pattern(Pattern pattern, int64_t bytes, int64_t repeats, const Communicator& ranks, Collectives& link,
                    const Device& device);

}  // namespace throng
