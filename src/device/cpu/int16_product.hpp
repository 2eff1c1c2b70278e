// The matrix product in 16-bit integers, which many x86 cores multiply twice as fast as fp32. MKL has one too, but on
// AMD's cores it takes twice as long as fp32.
//
// The inner dimension is cut into runs of up to 512. Each run of a row of `a`, and of a column of `b`, is scaled by a
// power of two to a length between 16,000 and 32,000, and rounded. By Cauchy-Schwarz no sum then overflows 32 bits, so
// the sums are exact, and a result depends on its own row and column alone.
#pragma once

#include <memory>

#include "device/product.hpp"

namespace throng {

/// Whether this build's instructions make it faster than fp32. It is correct in any build.
bool has_fast_int16();

/// out = a b, on the host. Each is fp32 or bf16. A row or column that is not finite spoils all of its results.
void multiply_in_int16(const Factor& a, const Factor& b, const Buffer& out);

/// As multiply(), but in int16 where a CPU would widen bf16. A result's typical error, 3e-5 of the norms of its row and
/// its column, is then less than what rounding dense factors to bf16 has cost.
void multiply_for_training(const Factor& a, const Factor& b, const Buffer& out);

/// Rounding moves a row or column of this length by at most this share of its norm, or of 1e-30 if that is larger.
double int16_rounding(int64_t length);

/// A right factor that is rounded once for many products. It holds two bytes a value.
class Int16Factor {
 public:
  Int16Factor();
  ~Int16Factor();

  void set(const Factor& b);
  /// As multiply_in_int16(), with an fp32 result.
  void multiply(const Factor& a, const Buffer& out) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace throng
