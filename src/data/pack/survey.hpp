// Looks at the sources' names and labels on one rank, without decoding an image or writing anything.
#pragma once

#include "data/pack/reading.hpp"

namespace throng::pack {

/// Reads the start of the first few sources, and logs how they and the landmarks are understood. A command is not run.
void introduce_sources(const Job& job);

/// What `pack --dry-run` shows. It reads for some seconds at most.
Preview preview_sources(const Job& job);

}  // namespace throng::pack
