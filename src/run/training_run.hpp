// A whole training job: the checks before step 0, the loop over steps, and the checkpoints between them.
#pragma once

#include <nlohmann/json.hpp>

#include "comm/communicator.hpp"
#include "config/deck.hpp"
#include "io/io_queue.hpp"
#include "train/model_spec.hpp"

namespace throng {

struct RunOptions {
  bool accept_changes = false;  ///< resume although the data or the recipe differs
  bool ignore_plan = false;     ///< start although the plan does not fit
};

struct RunOutcome {
  nlohmann::json summary;  ///< as summary.json has it
  bool stopped = false;    ///< by a signal or the time limit, with steps or a validation left to do
};

/// Starts or resumes the deck's run. Collective.
RunOutcome train(const Deck& deck, const ModelSpec& model, const RunOptions& options, const Communicator& world,
                 const Device& device, IoQueue& io);

}  // namespace throng
