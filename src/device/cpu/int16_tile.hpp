// The innermost loop of the int16 product: a tile of sums that stays in registers.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace throng::int16 {

/// Two neighbours along the inner dimension, the earlier in the low half.
using Pair = uint32_t;

#ifdef __AVX512VNNI__
constexpr int kLanes = 16;
constexpr int kTileRows = 8;
#else
constexpr int kLanes = 8;
constexpr int kTileRows = 4;
#endif
constexpr int kTileColumns = 2 * kLanes;

// Without VNNI, AVX-512 multiplies fp32 as fast.
#if defined(__AVX512VNNI__) || (defined(__AVX2__) && !defined(__AVX512F__))
constexpr bool kIsFast = true;
#else
constexpr bool kIsFast = false;
#endif

using Vector [[gnu::vector_size(4 * kLanes)]] = uint32_t;

/// Adds the dot product of each lane's two pairs to its sum.
[[gnu::always_inline]] inline void add_products(Vector& sums, const Vector& a, const Vector& b) {
#if defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));  // Clang splits the intrinsic in two, at half the rate
#elif defined(__AVX2__)
  sums += Vector(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  asm("" : "+x"(sums));  // or the compiler regroups an unrolled loop's sums, and runs out of registers
#else
  for (int lane = 0; lane < kLanes; ++lane) {
    for (const int half : {0, 16}) {
      sums[lane] += static_cast<int16_t>(a[lane] >> half) * static_cast<int16_t>(b[lane] >> half);
    }
  }
#endif
}

using TileSums = int32_t[kTileRows][kTileColumns];

/// `rows` is [pairs, kTileRows], and `columns` is [pairs, kTileColumns].
[[gnu::always_inline]] inline void multiply_tile(const Pair* rows, const Pair* columns, int64_t pairs, TileSums& out) {
  Vector sums[kTileRows][2] = {};
#pragma GCC unroll 4
  for (int64_t k = 0; k < pairs; ++k) {
    Vector left;
    Vector right;
    memcpy(&left, columns + k * kTileColumns, sizeof(Vector));
    memcpy(&right, columns + k * kTileColumns + kLanes, sizeof(Vector));
#pragma GCC unroll 8
    for (int i = 0; i < kTileRows; ++i) {
      const Vector row = Vector{} + rows[k * kTileRows + i];
      add_products(sums[i][0], row, left);
      add_products(sums[i][1], row, right);
    }
  }
  memcpy(out, sums, sizeof(out));
}

}  // namespace throng::int16
