// The matrix product.
#pragma once

#include "core/buffer.hpp"

namespace throng {

/// A matrix as it enters a product.
struct Factor {
  Buffer matrix;
  bool is_transposed = false;

  Factor(const Buffer& buffer) : matrix(buffer) {}  // NOLINT(google-explicit-constructor): a plain matrix is a factor
};

inline Factor transposed(const Buffer& matrix) {
  Factor factor(matrix);
  factor.is_transposed = true;
  return factor;
}

/// The most precise type in which a device gives the product of `input`s at full speed. Sums are fp32 inside either
/// way.
constexpr DType product_type(Space space, DType input) {
  return space == Space::kCuda && size_of(input) == 2 ? DType::kFloat32 : input;
}

/// out = a b. `a` and `b` have one type, and `out` has that or its product_type().
void multiply(const Factor& a, const Factor& b, const Buffer& out);

}  // namespace throng
