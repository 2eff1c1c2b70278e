// backbone.init: a new run that starts from trained weights.
#pragma once

#include <string>
#include <vector>

#include "config/deck.hpp"
#include "weights/model_file.hpp"

namespace throng {

/// load_deck(), after which the keys that describe the network, where the deck leaves them out, are those of
/// backbone.init. A run that has a checkpoint keeps the ones that it began with, and no longer needs that file.
Deck load_training_deck(const Path& path, const std::vector<std::string>& overrides);

/// Returns `fresh`, the tower's random start, with the values of backbone.init in it. Throws an InputError that lists
/// the entries at fault; with backbone.init_partial a warning does, and they stay as they were. No communication.
Weights with_initial_weights(const Deck& deck, const TowerSpec& tower, Weights fresh);

}  // namespace throng
