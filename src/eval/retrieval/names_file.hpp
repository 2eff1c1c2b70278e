// A .npy holds one array, so its rows' names and classes lie beside it: F.npy.names.csv, with the columns name and
// class. Two more, row and check, tie each line to its row, and are tested where they exist.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "eval/retrieval/array_file.hpp"

namespace throng {

Path names_file_of(const Path& npy);

/// What the column `check` holds for a row of these values.
std::string row_check(std::span<const float> values);

/// Whether `path` is a file that starts with that header.
bool is_names_file(const Path& path);

/// The matrix in `npy` together with its names file, if it has one. That gives the array `names`, and `labels` and
/// `class_names` if any row has a class. It is read once now, and the result holds the classes and no row.
/// Throws an InputError if the names are not those of this matrix.
std::unique_ptr<ArrayFile> with_names_file(std::unique_ptr<ArrayFile> matrix, const Path& npy);

}  // namespace throng
