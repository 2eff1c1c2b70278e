// Lists of names in HDF5 files that other tools read and write.
#pragma once

#include <string>
#include <vector>

#include "io/hdf5.hpp"

namespace throng::h5 {

/// Writes UTF-8 of one fixed length, or of variable lengths where padding would waste room. Parallel HDF5 cannot write
/// those, so `file` must be open on this rank alone.
void write_strings(const File& file, const std::string& name, const std::vector<std::string>& strings);

bool holds_strings(const Dataset& dataset);

/// Reads strings of fixed or variable length. An error's message starts with `what`.
std::vector<std::string> read_strings(const Dataset& dataset, std::string_view what);
/// The same for some rows of an array that has at least one dimension.
std::vector<std::string> read_strings(const Dataset& dataset, Range rows, std::string_view what);

}  // namespace throng::h5
