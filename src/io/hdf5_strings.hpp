// Lists of names in HDF5 files that other tools read and write.
#pragma once

#include <string>
#include <vector>

#include "io/hdf5.hpp"

namespace throng::h5 {

/// Writes rank 0's `strings` as UTF-8 of one fixed length. Collective over `ranks`, on which `file` was created.
void write_strings(const File& file, const Communicator& ranks, const std::string& name,
                   const std::vector<std::string>& strings);

bool holds_strings(const Dataset& dataset);

/// Reads strings of fixed or variable length. An error's message starts with `what`.
std::vector<std::string> read_strings(const Dataset& dataset, std::string_view what);

}  // namespace throng::h5
