// Device code that the search's kernels share: the exact score, and the bounds that a screened score puts on it.
#pragma once

#include <cmath>

#include "core/prefetch.hpp"
#include "kernels/launch.hpp"
#include "kernels/search/retrieval.hpp"

namespace throng::kernels {

/// A CPU scans a tile's row in "strips" of this many columns, and skips a strip with no candidate as a whole.
constexpr int kStrip = 64;

constexpr float kAboveAll = 3e38F;
/// A screened score is within its error of [-1, 1], and so above kBelowAll, unless its pair is left out and hidden.
constexpr float kBelowAll = -4;
constexpr float kHidden = -8;

/// Up to this many of a row's best scores are found one by one, in fewer passes than a bisection takes.
constexpr int kMostPicked = 6;

/// A dot product is this many interleaved sums, added up as a tree. Changing it changes scores in their last bit.
constexpr int kPartialSums = 16;

/// The product of two floats is exact in fp64, so the result is the same whether or not the compiler emits an FMA.
KOKKOS_FORCEINLINE_FUNCTION double add_product(double sum, float a, float b) {
  return sum + static_cast<double>(a) * static_cast<double>(b);
}

KOKKOS_FORCEINLINE_FUNCTION double add_product(double sum, double a, double b) { return fma(a, b, sum); }

/// Adds up a dot product's kPartialSums sums, and then the values beyond the last whole group of that many.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION double finish_dot_product(const double* sums, const T* left, const T* right, int length) {
  double quarter[4];
  for (int i = 0; i < 4; ++i) quarter[i] = (sums[i] + sums[i + 8]) + (sums[i + 4] + sums[i + 12]);
  double total = (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
  for (int i = length - length % kPartialSums; i < length; ++i) total = add_product(total, left[i], right[i]);
  return total;
}

/// One of those sums alone.
template <class T>
KOKKOS_INLINE_FUNCTION double partial_dot_product(const T* left, const T* right, int length, int which) {
  double sum = 0;
  for (int group = 0; group < length / kPartialSums; ++group) {
    sum = add_product(sum, left[group * kPartialSums + which], right[group * kPartialSums + which]);
  }
  return sum;
}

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
    for (int b = 0; b < kRight; ++b) out[a][b] = finish_dot_product(sums[a][b], left[a], right[b], length);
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
  const int64_t* cameras;  ///< may be null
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
        cameras(static_cast<const int64_t*>(rows.cameras.data)),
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
  /// score() in two steps, so that a team can share it: each of the kPartialSums sums, and then the score from them.
  KOKKOS_INLINE_FUNCTION double partial_sum(int64_t i, int64_t j, int which) const {
    const int length = queries.dimensions;
    return queries.is_fp64 ? partial_dot_product(queries.row<double>(i), gallery.row<double>(j), length, which)
                           : partial_dot_product(queries.row<float>(i), gallery.row<float>(j), length, which);
  }
  KOKKOS_INLINE_FUNCTION double score_from(const double* sums, int64_t i, int64_t j) const {
    const int length = queries.dimensions;
    return from_dot(queries.is_fp64 ? finish_dot_product(sums, queries.row<double>(i), gallery.row<double>(j), length)
                                    : finish_dot_product(sums, queries.row<float>(i), gallery.row<float>(j), length),
                    i, j);
  }
  KOKKOS_INLINE_FUNCTION bool matches(int64_t i, int64_t j) const {
    return queries.labels[i] >= 0 && queries.labels[i] == gallery.labels[j];
  }
  /// Whether a pair that matches is left out.
  KOKKOS_INLINE_FUNCTION bool share_camera(int64_t i, int64_t j) const {
    return queries.cameras != nullptr && queries.cameras[i] >= 0 && queries.cameras[i] == gallery.cameras[j];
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
  PairErrors pair_errors;

  explicit TileView(const Tile& tile)
      : PairsView(tile.queries, tile.gallery),
        screened(tile.screened.as<Screened>()),
        exact(static_cast<const double*>(tile.exact.data)),
        doubts(tile.doubts.as<int64_t>()),
        unit(screen_unit(tile.queries, tile.gallery)),
        error(tile.error),
        same_set(tile.same_set),
        pair_errors(tile.pair_errors) {}

  KOKKOS_INLINE_FUNCTION const Screened* row(int64_t i) const { return screened + i * gallery.count; }
  KOKKOS_INLINE_FUNCTION double exact_score(int64_t i, int64_t j) const {
    return exact != nullptr ? exact[i * gallery.count + j] : score(i, j);
  }
  /// Whether the pair, as an entry with `key`, beats `match`. An exact score waits for memory, and the pair's own error
  /// bound spares many of them.
  KOKKOS_INLINE_FUNCTION bool beats(int64_t i, int64_t j, int64_t key, const Neighbour& match) const {
    if (pair_errors.queries != nullptr) {
      const double own = pair_errors.bound(pair_errors.queries[i], pair_errors.gallery[j]);
      const float score = widen(row(i)[j]);
      const double lead = score - match.score * unit;
      const double norm = queries.screen_norm(i) * gallery.screen_norm(j);
      if (fabs(lead) > own * norm + kUnderflow + kRounding * fabsf(score)) return lead > 0;
    }
    return Neighbour{exact_score(i, j), key}.beats(match);
  }
  /// The column that is not query i's neighbour because it is the query itself. It may lie just outside the tile.
  KOKKOS_INLINE_FUNCTION int left_out_column(int64_t i) const {
    return static_cast<int>(same_set ? clamped<int64_t>(own_column(i), -1, gallery.count) : -1);
  }
  /// Where query i's pairs begin, if each pair within one set is to count once.
  KOKKOS_INLINE_FUNCTION int first_counted_column(int64_t i) const {
    return static_cast<int>(same_set ? clamped<int64_t>(own_column(i) + 1, 0, gallery.count) : 0);
  }
  /// How far query i's scaled exact scores may lie from its screened ones, if those are fp32.
  KOKKOS_INLINE_FUNCTION double level_error(int64_t i) const { return error * queries.screen_norm(i) + 0x1p-22; }
  KOKKOS_INLINE_FUNCTION void add_doubts(int64_t count) const {
    if (count > 0) Kokkos::atomic_add(doubts, count);
  }

  /// A pair screened below floor_of(s) has an exact score below s, and one screened above ceiling_of(s) has one above
  /// s. `norm` is the screen_norm() of either of its rows; the other's is at most 1.
  KOKKOS_INLINE_FUNCTION float floor_of(double score, double norm) const { return -ceiling_of(-score, norm); }
  KOKKOS_INLINE_FUNCTION float ceiling_of(double score, double norm) const {
    const double before_rounding = score * unit + error * norm + kUnderflow;
    return static_cast<float>(before_rounding + kRounding * fabs(before_rounding));
  }
  /// The converse: how far from a screened score its pair's scaled exact score may lie.
  KOKKOS_INLINE_FUNCTION double slack_of(float score, double norm) const {
    return error * norm + kUnderflow + kRounding * fabs(static_cast<double>(score));
  }

  static constexpr double kRounding = sizeof(Screened) == 2 ? 0x1.01p-8 : 0x1p-23;
  static constexpr double kUnderflow = 1e-30;
};

/// How many j at the start of [0, count) pass `test`, given that no later one does. It bisects without a branch on
/// `test`, whose answers a CPU could not predict.
template <class Test>
KOKKOS_FORCEINLINE_FUNCTION int count_leading(int count, const Test& test) {
  if (count == 0) return 0;
  int low = 0;
  for (int rest = count; rest > 1; rest -= rest / 2) low += test(low + rest / 2 - 1) ? rest / 2 : 0;
  return low + (test(low) ? 1 : 0);
}

/// One query's matches, best first. Every other gallery row lies in one "gap", whose number is how many matches beat
/// the row. The gap behind the last match, number `count`, has no bearing on any match's place.
template <class Screened>
struct Gaps {
  static constexpr int kInDoubt = -1;

  const TileView<Screened>& tile;
  const Neighbour* matches;
  int count;
  int64_t query;  ///< within the tile
  double norm;

  /// `lists` are [queries, length], and end in empty entries where a query has fewer matches.
  KOKKOS_INLINE_FUNCTION Gaps(const TileView<Screened>& view, const Neighbour* lists, int length, int64_t i)
      : tile(view),
        matches(lists + i * length),
        count(count_leading(length, [&](int at) { return lists[i * length + at].matches(); })),
        query(i),
        norm(view.queries.screen_norm(i)) {}

  /// A row that is screened below this lies behind all matches. There must be one.
  KOKKOS_INLINE_FUNCTION float floor() const { return tile.floor_of(matches[count - 1].score, norm); }

  /// The gap of a row with this screened score, or kInDoubt.
  KOKKOS_INLINE_FUNCTION int by_screen(float score) const {
    const double slack = tile.slack_of(score, norm);
    const int gap = count_leading(count, [&](int at) { return matches[at].score * tile.unit > score + slack; });
    return gap < count && matches[gap].score * tile.unit >= score - slack ? kInDoubt : gap;
  }
  KOKKOS_INLINE_FUNCTION int by_exact_score(double score, int column) const {
    const Neighbour entry{score, 2 * (tile.gallery.first + column)};
    return count_leading(count, [&](int at) { return matches[at].beats(entry); });
  }
};

/// It has no branch, so that loops over it vectorise.
KOKKOS_FORCEINLINE_FUNCTION bool is_between(float score, float low, float high) {
  return (static_cast<int>(score >= low) & static_cast<int>(score <= high)) != 0;
}

KOKKOS_FORCEINLINE_FUNCTION int lowest_set_bit(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __ffsll(static_cast<int64_t>(bits)) - 1;
#else
  return __builtin_ctzll(bits);
#endif
}

/// Whether test(j) holds for any j in [0, count).
template <class Test>
KOKKOS_FORCEINLINE_FUNCTION bool any_of(const Lanes& lanes, int count, const Test& test) {
  // A full strip has a length that the compiler knows, so its loop is unrolled.
  return (count == kStrip ? lanes.count(kStrip, test) : lanes.count(count, test)) > 0;
}

/// Calls visit(j), in order, for each j in [0, width) that passes `test`. `width` is at most kStrip. The tests fill a
/// word of bits in a loop that vectorises, so a strip costs a branch for each j that passes and not for each j.
template <class Test, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void visit_passing_in_strip(int width, const Test& test, const Visit& visit) {
  const auto bits_of = [&](int count) {
    uint64_t bits = 0;
    for (int j = 0; j < count; ++j) bits |= static_cast<uint64_t>(test(j)) << j;
    return bits;
  };
  for (uint64_t bits = width == kStrip ? bits_of(kStrip) : bits_of(width); bits != 0; bits &= bits - 1) {
    visit(lowest_set_bit(bits));
  }
}

/// Calls visit(j), on one lane and in order, for each j in [0, count) that passes `test`. It is fast if few pass.
template <class Test, class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_passing(const Lanes& lanes, int count, const Test& test, const Visit& visit) {
  for (int base = 0; base < count; base += kStrip) {
    const int width = smaller(kStrip, count - base);
    const auto passes = [&](int j) { return test(base + j); };
    if (!any_of(lanes, width, passes)) continue;
    lanes.once([&] { visit_passing_in_strip(width, passes, [&](int j) { visit(base + j); }); });
  }
}

/// A screened score that `wanted` columns reach, or slightly more. Returns kAboveAll for a short row.
template <class Screened>
KOKKOS_INLINE_FUNCTION float cutoff_for_best(const Lanes& lanes, const Screened* screened, int columns,
                                             int64_t wanted) {
  if (columns < 2 * wanted) return kAboveAll;
  if (wanted <= kMostPicked) {
    float last = lanes.max(columns, [&](int j) { return widen(screened[j]); });
    for (int picked = 1; picked < wanted; ++picked) {
      const float above = last;
      last = lanes.max(columns, [&](int j) {
        const float score = widen(screened[j]);
        return score < above ? score : float{kBelowAll};
      });
    }
    return larger(last, float{kBelowAll});
  }
  float low = larger(-lanes.max(columns, [&](int j) { return -widen(screened[j]); }), float{kBelowAll});
  float high = lanes.max(columns, [&](int j) { return widen(screened[j]); });
  for (int halving = 0; halving < 12; ++halving) {
    const float middle = (low + high) / 2;
    const int reaching = lanes.count(columns, [&](int j) { return widen(screened[j]) >= middle; });
    (reaching >= wanted ? low : high) = middle;
    if (wanted <= reaching && reaching <= wanted + wanted / 4) break;
  }
  return low;
}

KOKKOS_INLINE_FUNCTION int64_t level_of(double scaled_score) {
  return static_cast<int64_t>(floor(scaled_score * static_cast<double>(int64_t{1} << kLevelBits)));
}

inline Neighbour* entries_of(const Buffer& lists) { return reinterpret_cast<Neighbour*>(lists.as<int64_t>()); }

}  // namespace throng::kernels
