// Opens a packed data set. These functions call HDF5, so while an IoQueue is busy they must run as its jobs.
#pragma once

#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "io/shard_index.hpp"

namespace throng {

/// Ends every message about a damaged data set.
constexpr std::string_view kRepackAdvice = "Copy or pack the data again.";

bool is_dataset(const Path& folder);

/// Reads only the index. If `folder` is no data set, throws an InputError that says what it is instead.
DatasetInfo open_dataset(const Path& folder);
/// Collective: rank 0 reads the index and broadcasts it. Throws an AgreedError, also if a rank cannot see the folder.
DatasetInfo open_dataset(const Path& folder, const Communicator& ranks);

/// [classes] The name of each label.
std::vector<std::string> class_names(const DatasetInfo& dataset);

/// Throws an AgreedError that ends with `advice` if a shard is missing, unreadable, cut short or replaced by another.
/// Collective: each rank checks the file sizes of its share of the shards, and opens only those that look wrong.
void require_shards(const DatasetInfo& dataset, const Communicator& ranks, std::string_view advice = kRepackAdvice);

}  // namespace throng
