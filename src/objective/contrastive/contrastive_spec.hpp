// The objectives `clip` and `siglip`, which score every image of the global batch against every caption.
#pragma once

#include "objective/contrastive/tiling.hpp"
#include "objective/objective.hpp"

namespace throng {

/// `limits` is for tests and benchmarks. It changes a result only by rounding.
std::shared_ptr<const ObjectiveSpec> contrastive_spec(const Deck& deck, TileLimits limits = {});

}  // namespace throng
