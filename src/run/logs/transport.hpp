// What carries a job's gradients, and how fast, for the start of its log: a slow fall-back to TCP shows there.
#pragma once

#include <cstdint>

#include "comm/collectives.hpp"

namespace throng {

/// Collective over `ranks`, which are those of `link`. It times an all-reduce of one bucket of gradients, or of
/// `gradient_bytes` if that is less, and one of a few bytes.
void log_transport(const Communicator& ranks, Collectives& link, const Device& device, int64_t gradient_bytes);

}  // namespace throng
