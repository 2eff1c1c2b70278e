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

/// The same for a deck's text.
Deck parse_training_deck(const std::string& text, const std::string& file, const std::vector<std::string>& overrides);

/// What tower_spec() needs besides such a deck: an exported model's graphs, from the run's own checkpoint or else from
/// backbone.init. Empty for a native tower.
std::string tower_definition(const Deck& deck);

/// Sets `parameters`, which hold the tower's random start, to backbone.init. No communication.
void load_initial_weights(const Deck& deck, const TowerSpec& tower, Parameters& parameters);

/// Returns `fresh`, a native tower's random start, with the values of backbone.init in it. Throws an InputError that
/// lists the entries at fault; with backbone.init_partial a warning does, and they stay as they were. Without that key,
/// the entries of `fresh` may be empty. No communication.
Weights with_initial_weights(const Deck& deck, const TowerSpec& tower, Weights fresh);

}  // namespace throng
