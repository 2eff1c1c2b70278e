// NumPy's .npy: a Python dict that describes one array, and the array's bytes.
#pragma once

#include <string>

#include "formats/tensors/tensor_file.hpp"

namespace throng {

bool is_npy(std::string_view bytes);

/// The array as a file's one tensor, without a name. Either memory order. Throws an InputError.
TensorFile read_npy(const MappedFile& file);

/// What comes before a row-major matrix of fp32.
std::string npy_header(int64_t rows, int64_t columns);

}  // namespace throng
