// Lists all that is wrong with a packed data set, for `throng inspect`.
#pragma once

#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// Returns a sentence for each shard that is missing, truncated or from another data set. With `read_contents`, it adds
/// one for each damaged table of names and each image that fails its checksum. Collective: each rank checks its share
/// of the shards, calling HDF5 on this thread, and all get the same result.
std::vector<std::string> find_faults(const DatasetInfo& dataset, bool read_contents, const Communicator& ranks);

}  // namespace throng
