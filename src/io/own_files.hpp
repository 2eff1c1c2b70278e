// Tells the files that Throng wrote, and that nothing else could replace, from other files.
#pragma once

#include <string>

#include "core/files.hpp"

namespace throng {

/// "throng-checkpoint", "throng-dataset" or "throng-shard", as the file says of itself. Empty for any other file, and
/// for one that cannot be opened.
std::string own_format(const Path& path);

/// False too for an HDF5 file that is damaged or unreadable.
bool opens_as_hdf5(const Path& path);

/// Whether `pack` could give a file this name: the index's, or a shard's.
bool is_named_like_dataset_file(const Path& path);

}  // namespace throng
