// The matrix product.
#pragma once

#include "core/buffer.hpp"

namespace throng {

/// A matrix as it enters a product.
struct Factor {
  Buffer matrix;
  bool is_transposed = false;

  Factor(const Buffer& buffer) : matrix(buffer) {}  // NOLINT(google-explicit-constructor): a plain matrix is a factor

  int64_t rows() const { return is_transposed ? matrix.columns : matrix.rows; }
  int64_t columns() const { return is_transposed ? matrix.rows : matrix.columns; }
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

/// How a CPU multiplies. It follows from the processor and never from a timing, so that a run repeats bit for bit.
struct HostProducts {
  bool native_bf16;  ///< otherwise bf16, like fp16, is widened to fp32 a panel at a time, in 12 MiB of scratch
  bool onednn_fp32;  ///< otherwise LibTorch's BLAS, which as MKL is fast on Intel's processors alone
};

HostProducts host_products();

/// Whether a bf16 product is faster than an fp32 one.
inline bool has_fast_bf16(Space space) { return space == Space::kCuda || host_products().native_bf16; }

/// out = a b. `a` and `b` have one type, and `out` has that or its product_type().
void multiply(const Factor& a, const Factor& b, const Buffer& out, HostProducts host = host_products());

/// out += a b, all in fp32 on the host.
void add_product(const Factor& a, const Factor& b, const Buffer& out);

}  // namespace throng
