// What a deck's backbone costs one rank, worked out without allocating it.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"

namespace throng {

struct Deck;

/// A rank's peak is state_bytes + workspace_bytes + activation_bytes for each micro-batch of a wave.
struct BackboneCost {
  int64_t parameters = 0;
  int64_t state_bytes = 0;       ///< weights, gradients, the optimiser's state and the 16-bit copies
  int64_t activation_bytes = 0;  ///< what one micro-batch holds between its forward and its backward pass
  int64_t workspace_bytes = 0;   ///< what a pass needs on top of that while it runs
  int64_t summed_bytes = 0;      ///< the gradients and batch statistics that the ranks add up in a step
  double flops_per_image = 0;    ///< forward and backward, with what is recomputed
};

BackboneCost backbone_cost(const Deck& deck, Space space);

}  // namespace throng
