// Opening a packed data set. These call HDF5 and never communicate: while an IoQueue is busy, make them a job of it.
#pragma once

#include <string>
#include <vector>

#include "io/shard_index.hpp"

namespace throng {

/// Ends every message about a damaged data set.
constexpr std::string_view kRepackAdvice = "Copy or pack the data again.";

bool is_dataset(const Path& folder);

/// Reads the index alone. Throws an InputError that says what `folder` is instead.
DatasetInfo open_dataset(const Path& folder);

/// By label.
std::vector<std::string> class_names(const DatasetInfo& dataset);
/// The names that the images had in the source, by source row. This does hold a string for each image.
std::vector<std::string> source_names(const DatasetInfo& dataset);

/// A sentence for each shard that is missing, cut short or from another data set. Reads no image.
std::vector<std::string> shard_faults(const DatasetInfo& dataset);

}  // namespace throng
