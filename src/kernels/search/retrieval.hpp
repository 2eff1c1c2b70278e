// The kernels of a search, which gets exact results from an inexact matrix product.
//
// A pair's exact score is its dot product in fp64, summed in one fixed order, and under cosine divided by both norms. A
// fast matrix product, the screen, gives approximate ("screened") scores with a known error bound. Where that bound
// leaves a decision open, the pair is a "doubt", and the collector (a kernel that consumes a tile) computes its exact
// score. So no result depends on the tiles, the ranks or the screen's precision.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"

namespace throng::kernels {

/// The label of a row that is in no ranking. It has that meaning only among rows that have cameras.
constexpr int64_t kJunkLabel = -2;

/// Consecutive rows of the queries or the gallery. Both sides have one type and one metric.
struct Rows {
  Buffer values;            ///< [rows, dimensions] fp32 or fp64
  Buffer norms;             ///< [rows] fp64
  Buffer labels;            ///< [rows] int64; a negative label matches nothing
  int64_t first = 0;        ///< the number of the first row in its set
  bool cosine = true;       ///< otherwise the plain dot product
  double largest_norm = 1;  ///< in the whole set; dividing by it keeps screened dot products within [-1, 1]
  /// [rows] int64, negative where unknown; or null on both sides. With cameras some pairs are "left out": those with
  /// a row of junk, and those of one label and one camera.
  Buffer cameras;

  bool has_cameras() const { return cameras.data != nullptr; }
  int64_t size() const { return values.rows; }
  Range range() const { return {first, first + size()}; }
  Rows slice(Range part) const {
    Rows rows{values.slice(part), norms.slice(part), labels.slice(part), first + part.begin, cosine, largest_norm};
    if (has_cameras()) rows.cameras = cameras.slice(part);
    return rows;
  }
};

/// The factor that converts an exact score to the scale of the screened ones.
inline double screen_unit(const Rows& queries, const Rows& gallery) {
  return queries.cosine ? 1 : 1 / (queries.largest_norm * gallery.largest_norm);
}

/// A pair's own error bound, for a screen that measures each row's rounding.
struct PairErrors {
  double rest = 0;                 ///< the screen's error apart from that rounding
  const float* queries = nullptr;  ///< [queries] on the host; null for other screens
  const float* gallery = nullptr;  ///< [gallery]

  /// For two rows with these roundings.
  THRONG_PORTABLE double bound(double left, double right) const { return (1 + rest) * (1 + left) * (1 + right) - 1; }
};

/// The screened scores of some queries against some gallery rows.
struct Tile {
  Rows queries;
  Rows gallery;
  Buffer screened;         ///< [queries, gallery] fp32 or bf16
  Buffer exact;            ///< [queries, gallery] fp64 if score_tile() made the tile, and otherwise null
  double error = 0;        ///< bounds the error of a screened score of unit rows, before it is rounded to its type
  Buffer doubts;           ///< [1] int64: collectors add the exact scores that a finer screen might have spared them
  bool same_set = false;   ///< the queries are the gallery, so a row is not its own neighbour
  PairErrors pair_errors;  ///< `error` is the largest of these
};

/// An entry of a query's list of neighbours. A Buffer of lists is [queries, 2 x length] int64: two columns an entry.
struct Neighbour {
  double score;
  int64_t key;  ///< 2 x the gallery row, plus 1 if its label matches the query's; kNobody in an empty entry

  static constexpr int64_t kNobody = INT64_MAX - 1;
  THRONG_PORTABLE int64_t row() const { return key / 2; }
  THRONG_PORTABLE bool matches() const { return key % 2 == 1; }
  /// Ties go to the lower row.
  THRONG_PORTABLE bool beats(const Neighbour& other) const {
    return score > other.score || (score == other.score && row() < other.row());
  }
};

/// Fills rows.norms.
void measure_norms(const Rows& rows);
/// Fills `screen`, [rows, dimensions] fp32 or bf16, with the rows scaled to a norm of at most 1.
void make_screen_rows(const Rows& rows, Buffer screen);
/// Fills tile.exact with exact scores, and tile.screened, which must be fp32, with their scaled and rounded values.
void score_tile(const Tile& tile);
/// Gives the pairs that are left out a screened score below all others, at which no collector takes or counts them.
void hide_left_out_pairs(const Tile& tile);
/// Scores query i against gallery row i, into `matches`, which holds lists of length 1.
void score_diagonal(const Rows& queries, const Rows& gallery, Buffer matches);
/// Scores the pairs of rows that `pairs`, [n, 2] int32, names, into `scores`, [n] fp64.
void score_listed_pairs(const Rows& rows, Buffer pairs, Buffer scores);

// A list holds a query's best entries so far, in an order of the collectors' own until it is sorted.
// collect_neighbours() adds a tile's to it.
void clear_lists(Buffer lists);
void collect_neighbours(const Tile& tile, Buffer lists);
/// Adds to each query's list in `matches` the gallery rows of its label that are not left out.
void collect_best_matches(const Rows& queries, const Rows& gallery, bool same_set, Buffer matches);
/// Adds the entries of `others`, which has the same shape.
void merge_lists(Buffer others, Buffer lists);
/// Sorts each list with its best entry first.
void sort_lists(Buffer lists);

/// Adds to `ahead`, [queries] int64, how many gallery rows beat each query's entry of `matches`, unless that is empty.
void count_ahead_in_rows(const Tile& tile, Buffer matches, Buffer ahead);
/// The transpose: adds to `ahead`, [gallery] int64, how many queries beat each gallery row's entry of `matches`.
void count_ahead_in_columns(const Tile& tile, Buffer matches, Buffer ahead);

/// `matches` holds all matches of each query, sorted. Adds to `between`, [queries, length] int64, how many rows of
/// other labels beat each match but not the one before it.
void count_between_matches(const Tile& tile, Buffer matches, Buffer between);

/// Histograms work on a score in fixed point, its "level": floor(score x screen_unit x 2^kLevelBits).
constexpr int kLevelBits = 55;

/// Adds the tile's pairs to `counts`, [histograms, bins x 2] int64: a bin's impostor pairs, then its genuine ones. Bins
/// are 2^shift levels wide, and begin at `starts`, [histograms] int64. Within one set each pair counts once.
void count_levels(const Tile& tile, Buffer starts, int shift, Buffer counts);

}  // namespace throng::kernels
