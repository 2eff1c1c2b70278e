// What `pack` refuses from its options and the paths of its sources alone. Rank 0 calls these.
#pragma once

#include <vector>

#include "data/pack/pack.hpp"

namespace throng::pack {

void check_options(const Options& options);

/// Above all, refuses an output folder in which writing could change a source.
void check_sources(const Options& options, const std::vector<Source>& sources);

}  // namespace throng::pack
