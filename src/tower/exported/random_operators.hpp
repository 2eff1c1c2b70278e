// Dropout and the other random operators, made from Throng's random numbers. LibTorch's generator has a state, so its
// draws would depend on the ranks, change when a block is run again, and stand still in a replayed graph.
#pragma once

#include <string>
#include <vector>

#include "core/buffer.hpp"
#include "core/step_random.hpp"

namespace c10 {
struct IValue;
}

namespace throng::exported {

struct Operator;

/// The random numbers of one node in one micro-batch.
struct Draws {
  StepRandom random;
  int64_t micro = 0;  ///< the micro-batch's index in the global batch
  Space space = Space::kHost;
  bool is_rehearsal = false;  ///< any numbers will do
};

bool is_random_operator(const std::string& name);

/// Replaces the operator's arguments on `stack` by its results.
void call_random_operator(const Operator& called, const Draws& draws, std::vector<c10::IValue>& stack);

}  // namespace throng::exported
