// Decks for tests.
#pragma once

#include "config/deck.hpp"

namespace throng::test {

/// The defaults in fp32, then `keys`.
inline Deck deck_with(std::vector<std::string> keys) {
  keys.insert(keys.begin(), {"data.train=none", "train.precision=fp32"});
  return parse_deck("", "test.toml", keys);
}

}  // namespace throng::test
