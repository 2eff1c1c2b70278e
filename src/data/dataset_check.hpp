// Reading a whole packed data set against its checksums.
#pragma once

#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// A sentence for each shard that cannot be read, each table of names that is damaged and each image that fails its
/// checksum. Collective, with the same result on every rank; calls HDF5 on this thread.
std::vector<std::string> find_damage(const DatasetInfo& dataset, const Communicator& ranks);

}  // namespace throng
