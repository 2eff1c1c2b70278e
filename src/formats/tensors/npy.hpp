// NumPy's .npy: a Python dict that describes one array, and the array's bytes. An .npz is a zip of them.
#pragma once

#include <string>

#include "core/units.hpp"
#include "formats/tensors/tensor_file.hpp"

namespace throng {

bool is_npy(std::string_view bytes);

/// Opens the array, in C or Fortran order, as a file with one unnamed tensor. Throws an InputError.
TensorFile read_npy(const MappedFile& file);

/// The most that the compressed members of an .npz may hold. They are unpacked into memory, and the others are not.
constexpr int64_t kMostInflatedBytes = 4 * kGiB;

bool is_npz(std::string_view bytes);
TensorFile read_npz(const MappedFile& file);

/// The bytes that precede a row-major [rows, columns] fp32 matrix in a .npy file.
std::string npy_header(int64_t rows, int64_t columns);

}  // namespace throng
