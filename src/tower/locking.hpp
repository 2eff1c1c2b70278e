// backbone.lock: the parameters that a run leaves as they are.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/deck.hpp"
#include "optim/entry.hpp"

namespace throng {

/// Freezes each parameter that a pattern of backbone.lock matches: by its name, or by the name of a module around it. A
/// pattern may be a glob. `other_names` are those of tied weights, with their entries. Refuses a pattern that matches
/// no parameter.
void lock_parameters(const Deck& deck, std::vector<Entry>& entries, const std::map<std::string, int>& other_names = {});

/// How much is locked, as one line for the log.
std::string describe_locked(const std::vector<Entry>& entries);

}  // namespace throng
