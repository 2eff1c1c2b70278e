// The other files in which an HDF5 file may keep an array's elements.
#pragma once

#include <set>

#include "io/hdf5.hpp"

namespace throng::h5 {

/// The file that holds `dataset`, which an external link may lead to, and those that a virtual data set is made of.
/// Throws an InputError if such a part is missing, since HDF5 would read it as zeros.
std::set<Path> source_files(const Dataset& dataset);

}  // namespace throng::h5
