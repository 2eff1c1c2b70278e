// The page of `throng verify`: each set's scores, and its worst pairs as pictures.
#pragma once

#include <string>
#include <vector>

#include "eval/pairs/scored_pairs.hpp"

namespace throng {

/// Returns the HTML on rank 0. It shows the `worst` lowest matches and as many highest mismatches of each set.
/// Collective: the rank that holds an image makes its thumbnail.
std::string pair_page(const std::string& model, const std::vector<ScoredPairs>& sets, int64_t worst,
                      const Communicator& ranks);

}  // namespace throng
