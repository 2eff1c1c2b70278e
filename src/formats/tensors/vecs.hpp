// The .fvecs and .bvecs files of the nearest-neighbour benchmarks. Each row is its length as an int32, and then so many
// floats or bytes.
#pragma once

#include "formats/tensors/tensor_file.hpp"

namespace throng {

/// They have no signature, so this goes by the extension.
bool is_named_vecs(const Path& path);

/// Opens the rows as a file with one unnamed matrix of `type`, which is kFloat32 or kUInt8. Throws an InputError.
TensorFile read_vecs(const MappedFile& file, StoredType type);
/// The same, with the type that the extension gives.
TensorFile read_vecs(const MappedFile& file);

}  // namespace throng
