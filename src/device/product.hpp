// Matrix products. Callers say what accuracy they need, and the device picks the method.
#pragma once

#include <memory>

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

/// The most precise result type that the device gives at full speed for factors of type `input`. It sums in fp32
/// anyway.
constexpr DType product_type(Space space, DType input) {
  return space == Space::kCuda && size_of(input) == 2 ? DType::kFloat32 : input;
}

/// Whether the device has bf16 instructions. Like every choice of a method here, this follows from the hardware and
/// never from a timing, so that a run repeats bit for bit.
bool has_fast_bf16(Space space);

/// out = a b. `a` and `b` have one type, and `out` has that or its product_type(). A CPU converts fp16, and bf16 unless
/// `native_bf16`, to fp32 a panel at a time, in 12 MiB of scratch memory.
void multiply(const Factor& a, const Factor& b, const Buffer& out, bool native_bf16 = has_fast_bf16(Space::kHost));

/// As multiply(), but for speed a bf16 result may err by typically 3e-5 of the norms of its row and its column. That is
/// less than what rounding dense factors to bf16 has already cost.
void multiply_for_training(const Factor& a, const Factor& b, const Buffer& out);

/// out += a b, all in fp32.
void add_product(const Factor& a, const Factor& b, const Buffer& out);

/// A right factor on the host that is rounded once, to two bytes a value, and then serves many approximate products.
class PreparedFactor {
 public:
  /// Whether its products are faster than fp32 ones. They are correct on any CPU.
  static bool is_fast(Space space);
  /// The error bound: rounding moves a row or column of `length` values by at most this fraction of its norm, or of
  /// 1e-30 if that is larger.
  static double rounding(int64_t length);

  PreparedFactor();
  ~PreparedFactor();

  void set(const Factor& b);
  /// out = a b in fp32, with `a` rounded likewise. `a` and `b` are fp32 or bf16.
  void multiply(const Factor& a, const Buffer& out) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace throng
