// Device code that the search's kernels share: the exact score, and the bounds that a screened score puts on it.
#pragma once

#include <cmath>

#include "core/prefetch.hpp"
#include "kernels/launch.hpp"
#include "kernels/search/retrieval.hpp"

namespace throng::kernels {

/// A tile's row is scanned in "strips" of this many columns, and a strip with no candidate is skipped as a whole.
#ifdef THRONG_KERNELS_ON_GPU
constexpr int kStrip = 128;
#else
constexpr int kStrip = 64;
#endif

/// A dot product is this many interleaved sums, added up as a tree. Changing it changes scores in their last bit.
constexpr int kPartialSums = 16;

/// The product of two floats is exact in fp64, so the result is the same whether or not the compiler emits an FMA.
KOKKOS_FORCEINLINE_FUNCTION double add_product(double sum, float a, float b) {
  return sum + static_cast<double>(a) * static_cast<double>(b);
}

KOKKOS_FORCEINLINE_FUNCTION double add_product(double sum, double a, double b) { return fma(a, b, sum); }

/// The dot products of each of `left` with each of `right`. Computing several at once saves loads, and changes no bit.
template <int kLeft, int kRight, class T>
KOKKOS_INLINE_FUNCTION void dot_products(const T* const (&left)[kLeft], const T* const (&right)[kRight], int length,
                                         double (&out)[kLeft][kRight]) {
  double sums[kLeft][kRight][kPartialSums] = {};
  const int whole = length - length % kPartialSums;
  for (int base = 0; base < whole; base += kPartialSums) {
#pragma omp simd
    for (int lane = 0; lane < kPartialSums; ++lane) {
      for (int a = 0; a < kLeft; ++a) {
        for (int b = 0; b < kRight; ++b) {
          sums[a][b][lane] = add_product(sums[a][b][lane], left[a][base + lane], right[b][base + lane]);
        }
      }
    }
  }
#ifndef __CUDA_ARCH__
  asm("" : "+m"(sums));  // stops Clang from narrowing the loop's vectors to suit the pairwise sums below
#endif
  for (int a = 0; a < kLeft; ++a) {
    for (int b = 0; b < kRight; ++b) {
      double quarter[4];
      const double* sum = sums[a][b];
      for (int i = 0; i < 4; ++i) quarter[i] = (sum[i] + sum[i + 8]) + (sum[i + 4] + sum[i + 12]);
      double total = (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
      for (int i = whole; i < length; ++i) total = add_product(total, left[a][i], right[b][i]);
      out[a][b] = total;
    }
  }
}

template <class T>
KOKKOS_INLINE_FUNCTION double dot_product(const T* left, const T* right, int length) {
  prefetch(right, length);
  double out[1][1];
  dot_products<1, 1, T>({left}, {right}, length, out);
  return out[0][0];
}

/// Rows as plain pointers, which a kernel can capture.
struct RowsView {
  const void* values;
  const double* norms;
  const int64_t* labels;
  int64_t first;
  int count;
  int dimensions;
  bool is_fp64;  ///< whether `values` is fp64 and not fp32
  bool cosine;
  double largest_norm;

  explicit RowsView(const Rows& rows)
      : values(rows.values.data),
        norms(rows.norms.as<double>()),
        labels(rows.labels.as<int64_t>()),
        first(rows.first),
        count(static_cast<int>(rows.size())),
        dimensions(static_cast<int>(rows.values.columns)),
        is_fp64(rows.values.type == DType::kFloat64),
        cosine(rows.cosine),
        largest_norm(rows.largest_norm) {}

  template <class T>
  KOKKOS_INLINE_FUNCTION const T* row(int64_t i) const {
    return static_cast<const T*>(values) + i * dimensions;
  }
  /// The factor by which row i is scaled for the screen. screen_norm() is its norm after that.
  KOKKOS_INLINE_FUNCTION double screen_scale(int64_t i) const { return 1 / (cosine ? norms[i] : largest_norm); }
  KOKKOS_INLINE_FUNCTION double screen_norm(int64_t i) const { return cosine ? 1 : norms[i] / largest_norm; }
};

struct PairsView {
  RowsView queries;
  RowsView gallery;

  PairsView(const Rows& left, const Rows& right) : queries(left), gallery(right) {}

  KOKKOS_INLINE_FUNCTION double from_dot(double dot, int64_t i, int64_t j) const {
    return queries.cosine ? dot / (queries.norms[i] * gallery.norms[j]) : dot;
  }
  [[gnu::noinline]] KOKKOS_FUNCTION double score(int64_t i, int64_t j) const {
    const int length = queries.dimensions;
    return from_dot(queries.is_fp64 ? dot_product(queries.row<double>(i), gallery.row<double>(j), length)
                                    : dot_product(queries.row<float>(i), gallery.row<float>(j), length),
                    i, j);
  }
  KOKKOS_INLINE_FUNCTION bool matches(int64_t i, int64_t j) const {
    return queries.labels[i] >= 0 && queries.labels[i] == gallery.labels[j];
  }
  /// The column that holds query i itself when both sides are one set. It may lie outside the tile.
  KOKKOS_INLINE_FUNCTION int64_t own_column(int64_t i) const { return queries.first + i - gallery.first; }
};

/// A Tile as plain pointers, which a kernel can capture. `Screened` is float or BFloat16.
template <class Screened>
struct TileView : PairsView {
  const Screened* screened;
  const double* exact;
  int64_t* doubts;
  double unit;
  double error;
  bool same_set;

  explicit TileView(const Tile& tile)
      : PairsView(tile.queries, tile.gallery),
        screened(tile.screened.as<Screened>()),
        exact(static_cast<const double*>(tile.exact.data)),
        doubts(tile.doubts.as<int64_t>()),
        unit(screen_unit(tile.queries, tile.gallery)),
        error(tile.error),
        same_set(tile.same_set) {}

  KOKKOS_INLINE_FUNCTION const Screened* row(int64_t i) const { return screened + i * gallery.count; }
  KOKKOS_INLINE_FUNCTION double exact_score(int64_t i, int64_t j) const {
    return exact != nullptr ? exact[i * gallery.count + j] : score(i, j);
  }
  KOKKOS_INLINE_FUNCTION void add_doubts(int64_t count) const {
    if (count > 0) Kokkos::atomic_add(doubts, count);
  }

  /// A pair screened below floor_of(s) has an exact score below s, and one screened above ceiling_of(s) has one above
  /// s. `norm` is the screen_norm() of either of its rows; the other's is at most 1.
  KOKKOS_INLINE_FUNCTION float floor_of(double score, double norm) const { return -ceiling_of(-score, norm); }
  KOKKOS_INLINE_FUNCTION float ceiling_of(double score, double norm) const {
    const double rounding = sizeof(Screened) == 2 ? 0x1.01p-8 : 0x1p-23;
    const double underflow = 1e-30;
    const double before_rounding = score * unit + error * norm + underflow;
    return static_cast<float>(before_rounding + rounding * fabs(before_rounding));
  }
};

/// It has no branch, so that loops over it vectorise.
KOKKOS_FORCEINLINE_FUNCTION bool is_between(float score, float low, float high) {
  return (static_cast<int>(score >= low) & static_cast<int>(score <= high)) != 0;
}

/// Whether test(j) holds for any j in [0, count).
template <class Test>
KOKKOS_FORCEINLINE_FUNCTION bool any_of(const Lanes& lanes, int count, const Test& test) {
  // A full strip has a length that the compiler knows, so its loop is unrolled.
  return (count == kStrip ? lanes.count(kStrip, test) : lanes.count(count, test)) > 0;
}

/// Calls visit(j), on one lane and in order, for each j in [0, count) that passes `test`. It is fast if few pass.
template <class Test, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_passing(const Lanes& lanes, int count, const Test& test, const Visit& visit) {
  for (int base = 0; base < count; base += kStrip) {
    const int width = smaller(kStrip, count - base);
    if (!any_of(lanes, width, [&](int j) { return test(base + j); })) continue;
    lanes.once([&] {
      for (int j = base; j < base + width; ++j) {
        if (test(j)) visit(j);
      }
    });
  }
}

inline Neighbour* entries_of(const Buffer& lists) { return reinterpret_cast<Neighbour*>(lists.as<int64_t>()); }

}  // namespace throng::kernels
