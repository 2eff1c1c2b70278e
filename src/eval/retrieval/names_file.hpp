// A .npy holds one array, so its rows' names and classes lie beside it: F.npy.names.csv, with the columns name and
// class.
#pragma once

#include <memory>

#include "eval/retrieval/array_file.hpp"

namespace throng {

Path names_file_of(const Path& npy);

/// Whether `path` is a file that starts with that header.
bool is_names_file(const Path& path);

/// The matrix in `npy` together with its names file, if it has one. That gives the array `names`, and `labels` and
/// `class_names` if any row has a class. It is read once now, and the result holds the classes and no row.
std::unique_ptr<ArrayFile> with_names_file(std::unique_ptr<ArrayFile> matrix, const Path& npy);

}  // namespace throng
