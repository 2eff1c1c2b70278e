// What `throng inspect` prints of a packed data set, as text and as JSON.
#pragma once

#include "app/command.hpp"
#include "data/census/census.hpp"

namespace throng {

/// Call it on rank 0. It reads the few class names that it shows from the index.
Result census_result(const DatasetInfo& dataset, const census::Census& census);

}  // namespace throng
