// The matrix product in 16-bit integers, which many x86 cores multiply twice as fast as fp32. MKL has one too, but on
// AMD's cores it takes twice as long as fp32. multiply_for_training() and PreparedFactor lead here.
//
// The inner dimension is cut into segments of up to 512. Each segment of a row of `a`, and of a column of `b`, is
// scaled by a power of two to a norm between 16,000 and 32,000, and rounded. By Cauchy-Schwarz no sum then overflows 32
// bits, so the sums are exact, and a result depends on its own row and column alone.
#pragma once

#include "device/product.hpp"

namespace throng {

/// out = a b, on the host. Each is fp32 or bf16. A row or column that is not finite makes all of its results NaN.
void multiply_in_int16(const Factor& a, const Factor& b, const Buffer& out);

}  // namespace throng
