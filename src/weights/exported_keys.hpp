// The keys that a deck takes from an exported model in backbone.init.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "config/deck.hpp"

namespace throng {

/// Keys with their values, as overrides spell them.
struct ExportedKeys {
  std::map<std::string, std::string> fixed;     ///< what the graph decides
  std::map<std::string, std::string> defaults;  ///< how the model takes pictures, unless the deck says otherwise
};

/// `source` is a .pt2 or a checkpoint. Nothing if its tower is native. `given` says whether a .pt2 keeps its last
/// layer.
std::optional<ExportedKeys> keys_of_exported(const Path& source, const BackboneSettings& given);

/// Refuses the keys that `given` sets otherwise than the graph has them in `settled`. But backbone.init on the command
/// line wins over a deck's file, with a warning.
void check_fixed_keys(const Deck& given, const Deck& settled, const ExportedKeys& keys);

}  // namespace throng
