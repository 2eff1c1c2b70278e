// What `throng verify` prints, as text and as JSON.
#pragma once

#include <vector>

#include "app/command.hpp"
#include "eval/pairs/scored_pairs.hpp"

namespace throng {

/// Also warns of a set whose flags seem inverted.
Result verify_result(const std::vector<ScoredPairs>& sets);

}  // namespace throng
