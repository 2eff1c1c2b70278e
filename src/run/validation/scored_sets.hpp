// The names under which a deck's validation sets and their metrics are logged, known without opening any set.
#pragma once

#include <string>
#include <vector>

#include "config/validation_keys.hpp"

namespace throng {

struct ScoredSet {
  std::string name;
  /// The scores that the set always gives, each from 0 to 1 and better when higher. The headline comes first.
  std::vector<std::string> metrics;
  size_t logged = 1;  ///< how many of the first metrics the log shows
};

/// In the order of scoring: `pairs`, `retrieval`, `queries`, `captions`, `classification`.
std::vector<ScoredSet> scored_sets(const ValidationSettings& settings);

}  // namespace throng
