// The objectives `clip` and `siglip`, which score every image of the global batch against every caption.
#pragma once

#include "objective/objective.hpp"

namespace throng {

std::shared_ptr<const ObjectiveSpec> contrastive_spec(const Deck& deck);

}  // namespace throng
