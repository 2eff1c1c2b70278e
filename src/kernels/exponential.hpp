// The exponential of the softmax kernels. Only this folder's .cpp files include it.
#pragma once

#include "kernels/launch.hpp"

namespace throng::kernels {

constexpr float kLowestExponent = -60;

/// exp(x) for x <= 0, within 3e-7 of it. libm's does not vectorise. It stops at exp(-60), which no fp32 sum beside a 1
/// notices, to keep slow subnormal numbers out of the products.
KOKKOS_INLINE_FUNCTION float exp_of_negative(float x) {
#ifdef __CUDA_ARCH__
  return expf(larger(x, kLowestExponent));
#else
  const float power = larger(x, kLowestExponent) * 1.44269504F;
  const float shifted = power + 12582912.0F;  // 1.5 x 2^23: the nearest integer lands in the lowest bits
  const float f = power - (shifted - 12582912.0F);
  const float fraction =
      1 + f * (0.69314718F +
               f * (0.24022651F + f * (0.05550411F + f * (0.00961813F + f * (0.00133336F + f * 0.00015404F)))));
  return reinterpret_bits<float>(reinterpret_bits<uint32_t>(fraction) + (reinterpret_bits<uint32_t>(shifted) << 23));
#endif
}

/// The same, but 0 below exp(-60), for sums that have no 1 in them.
KOKKOS_INLINE_FUNCTION float exp_or_zero(float x) {
  const float exponential = exp_of_negative(x);
  return x < kLowestExponent ? 0 : exponential;
}

}  // namespace throng::kernels
