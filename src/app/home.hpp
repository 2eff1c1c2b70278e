// The files that come with the program: inputs/, jobscripts/, modules/ and docs/.
#pragma once

#include "core/files.hpp"

namespace throng {

/// The installation's share/throng, or the checkout that the program was built in. Empty if there is neither.
Path home_folder();

/// `name` if that exists. Otherwise the deck that came with the program, if `name` is "inputs/demo.toml", "demo.toml"
/// or "demo".
Path find_deck(const Path& name);

}  // namespace throng
