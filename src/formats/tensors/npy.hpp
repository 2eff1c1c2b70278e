// NumPy's .npy: a Python dict that describes one array, and the array's bytes.
#pragma once

#include <string>

#include "formats/tensors/tensor_file.hpp"

namespace throng {

bool is_npy(std::string_view bytes);

/// Opens the array, in C or Fortran order, as a file with one unnamed tensor. Throws an InputError.
TensorFile read_npy(const MappedFile& file);

/// The bytes that precede a row-major [rows, columns] fp32 matrix in a .npy file.
std::string npy_header(int64_t rows, int64_t columns);

}  // namespace throng
