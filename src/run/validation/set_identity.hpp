// Tells validation sets apart by their contents, so that one may move or be spelt otherwise between jobs.
#pragma once

#include <string>
#include <vector>

#include "config/validation_keys.hpp"

namespace throng {

/// A text for each of scored_sets(), in that order, which differs wherever the set's scores could. A set that is no
/// longer there, as one of an earlier job's may be, is known by its path. Reads the sets, which calls HDF5.
std::vector<std::string> identify_sets(const ValidationSettings& validation);

}  // namespace throng
