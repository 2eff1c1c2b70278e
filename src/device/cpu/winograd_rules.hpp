// The rules of Winograd's F(m x m, 3 x 3) (winograd.cpp). A rule multiplies one row or column by a fixed kOut x kIn
// matrix L, so a tile X becomes L X L'.
//
// The method multiplies polynomials by their values at m + 2 points (Toom and Cook). The points are, in this order:
// pairs p and -p, which share their sums of even and of odd powers; zero, where m is even; and infinity.
#pragma once

#include <array>

namespace throng::winograd {

struct SmallTile {
  static constexpr int kSide = 4;
  static constexpr std::array<double, 2> kPairs{1, 2};
};

/// Takes 73% of SmallTile's multiplications, and 56% on maps of 7 x 7 or 14 x 14, which it fills exactly. It amplifies
/// rounding five times as much, which is the least that any multiples of 1/8 up to 3 give as points.
struct LargeTile {
  static constexpr int kSide = 7;
  static constexpr std::array<double, 4> kPairs{0.25, 0.625, 1.125, 2.25};
};

template <class Tile>
struct Points {
  static constexpr int kCount = Tile::kSide + 2;
  static constexpr int kPairs = Tile::kPairs.size();
  static constexpr int kZeros = kCount - 1 - 2 * kPairs;  ///< 1 if zero is a point

  /// In powers of x^2: the product of x^2 - p^2 over all pairs but `left_out`.
  static constexpr std::array<double, kPairs + 1> roots_but(int left_out) {
    std::array<double, kPairs + 1> product{1};
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair == left_out) continue;
      const double square = Tile::kPairs[pair] * Tile::kPairs[pair];
      for (int k = kPairs; k >= 0; --k) product[k] = (k > 0 ? product[k - 1] : 0) - square * product[k];
    }
    return product;
  }

  /// [pairs + 1] roots_but() each pair, and then none.
  static constexpr auto kRoots = [] {
    std::array<std::array<float, kPairs + 1>, kPairs + 1> all{};
    for (int pair = 0; pair <= kPairs; ++pair) {
      for (int k = 0; k <= kPairs; ++k) all[pair][k] = static_cast<float>(roots_but(pair)[k]);
    }
    return all;
  }();

  /// [pairs, kLength] each p's powers. A filter's are divided by the product of p's distances to the other points.
  template <int kLength, bool kOfFilter>
  static constexpr auto kPowers = [] {
    std::array<std::array<float, kLength>, kPairs> all{};
    for (int pair = 0; pair < kPairs; ++pair) {
      const double p = Tile::kPairs[pair];
      double distances = 2 * p * (kZeros > 0 ? p : 1);
      for (const double other : Tile::kPairs) distances *= other == p ? 1 : p * p - other * other;
      double power = kOfFilter ? 1 / distances : 1;
      for (int k = 0; k < kLength; ++k, power *= p) all[pair][k] = static_cast<float>(power);
    }
    return all;
  }();

  /// The same for the point zero, of which only the first power counts.
  template <bool kOfFilter>
  static constexpr float kPowerOfZero = kOfFilter ? static_cast<float>(1 / roots_but(kPairs)[0]) : 1;
};

/// The sum of factors[k * factor_stride] x[k * stride] for k below `count`.
[[gnu::always_inline]] inline float weighted(const float* factors, int factor_stride, const float* x, int stride,
                                             int count) {
  float sum = factors[0] * x[0];
#pragma GCC unroll 9
  for (int k = 1; k < count; ++k) sum += factors[k * factor_stride] * x[k * stride];
  return sum;
}

/// From the pixels that a tile's outputs read, to the points.
template <class Tile>
struct InputRule {
  using P = Points<Tile>;
  static constexpr int kIn = P::kCount, kOut = P::kCount;

  [[gnu::always_inline]] static void apply(const float* x, float* y) {
#pragma GCC unroll 9
    for (int pair = 0; pair < P::kPairs; ++pair) {
      const auto p = static_cast<float>(Tile::kPairs[pair]);
      const float lower = weighted(P::kRoots[pair].data(), 1, x + P::kZeros, 2, P::kPairs);
      const float upper = weighted(P::kRoots[pair].data(), 1, x + P::kZeros + 1, 2, P::kPairs);
      y[2 * pair] = p * lower + upper;
      y[2 * pair + 1] = P::kZeros > 0 ? upper - p * lower : p * lower - upper;
    }
#pragma GCC unroll 2
    for (int i = 0; i <= P::kZeros; ++i) {
      y[2 * P::kPairs + i] = weighted(P::kRoots[P::kPairs].data(), 1, x + i, 2, P::kPairs + 1);
    }
  }
};

/// From a polynomial's kLength coefficients to its values at the points.
template <class Tile, int kLength, bool kOfFilter>
struct ToPoints {
  using P = Points<Tile>;
  static constexpr int kIn = kLength, kOut = P::kCount;

  [[gnu::always_inline]] static void apply(const float* x, float* y) {
#pragma GCC unroll 9
    for (int pair = 0; pair < P::kPairs; ++pair) {
      const float* powers = P::template kPowers<kLength, kOfFilter>[pair].data();
      const float even = weighted(powers, 2, x, 2, (kLength + 1) / 2);
      const float odd = weighted(powers + 1, 2, x + 1, 2, kLength / 2);
      y[2 * pair] = even + odd;
      y[2 * pair + 1] = even - odd;
    }
    if constexpr (P::kZeros > 0) y[2 * P::kPairs] = P::template kPowerOfZero<kOfFilter> * x[0];
    y[kOut - 1] = x[kLength - 1];
  }
};

/// The transpose of ToPoints.
template <class Tile, int kLength, bool kOfFilter>
struct FromPoints {
  using P = Points<Tile>;
  static constexpr int kIn = P::kCount, kOut = kLength;

  [[gnu::always_inline]] static void apply(const float* x, float* y) {
#pragma GCC unroll 9
    for (int pair = 0; pair < P::kPairs; ++pair) {
      const float by_parity[2] = {x[2 * pair] + x[2 * pair + 1], x[2 * pair] - x[2 * pair + 1]};
#pragma GCC unroll 9
      for (int k = 0; k < kLength; ++k) {
        const float power = P::template kPowers<kLength, kOfFilter>[pair][k];
        y[k] = pair == 0 ? power * by_parity[k % 2] : power * by_parity[k % 2] + y[k];
      }
    }
    if constexpr (P::kZeros > 0) y[0] += P::template kPowerOfZero<kOfFilter> * x[2 * P::kPairs];
    y[kLength - 1] += x[kIn - 1];
  }
};

template <class Tile>
using OutputRule = FromPoints<Tile, Tile::kSide, false>;
template <class Tile>
using OutputGradientRule = ToPoints<Tile, Tile::kSide, false>;
template <class Tile>
using FilterRule = ToPoints<Tile, 3, true>;
template <class Tile>
using FilterGradientRule = FromPoints<Tile, 3, true>;

}  // namespace throng::winograd
