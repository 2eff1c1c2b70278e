// The learning rate's schedule.
#pragma once

#include <cstdint>

#include "config/deck.hpp"

namespace throng {

/// The rate of `step`, which counts from 1. The warm-up reaches optimizer.lr at its last step, and the decay starts
/// from there, so no step has a rate of 0.
double learning_rate(const Deck& deck, int64_t steps_per_epoch, int64_t step);

}  // namespace throng
