// NumPy's description of an array, which .npy files and pickles share.
#pragma once

#include "formats/tensors/tensor_file.hpp"

namespace throng {

/// `code` is a little-endian type without its mark of byte order, as "f4" or "U12". One that is not read gives
/// StoredType::kOther. Nothing is yet known to lie within any bytes.
StoredTensor describe_numpy_array(std::string_view code, std::vector<int64_t> shape, bool is_fortran_order);

/// The strings of `width` bytes each in `bytes`, as UTF-8. `code` says whether they are bytes ("S") or UTF-32 ("U").
std::vector<std::string> numpy_texts(std::string_view code, std::string_view bytes, size_t width);

}  // namespace throng
