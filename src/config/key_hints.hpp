// What to tell a user whose deck has a key that does not exist.
#pragma once

#include <string>

#include "config/key_table.hpp"

namespace throng {

/// Completes "Did you mean ...?" with the key that `name` most likely stands for. It knows what other training programs
/// call their settings.
std::string likely_key(const std::string& name, const KeyTable& table);

}  // namespace throng
