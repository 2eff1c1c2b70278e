// Exact retrieval from an inexact matrix product.
//
// A pair's score is defined as its dot product in double precision, summed in one fixed order, and under cosine divided
// by the two norms. A product of the rows only screens: wherever its error bound leaves a decision open, a collector
// computes the definition. So no result depends on the tiles, the ranks or the screen's precision.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"

namespace throng::kernels {

/// Consecutive rows of the queries or the gallery. Both sides have one type and one metric.
struct Rows {
  Buffer values;            ///< (rows, dimensions), fp32 or fp64
  Buffer norms;             ///< (rows), fp64
  Buffer labels;            ///< (rows), int64; a negative one matches nothing
  int64_t first = 0;        ///< the number of the first row in its set
  bool cosine = true;       ///< otherwise the plain dot product
  double largest_norm = 1;  ///< of the whole set, which keeps screened dot products within [-1, 1]

  int64_t size() const { return values.rows; }
  Range range() const { return {first, first + size()}; }
  Rows slice(Range part) const {
    return {values.slice(part), norms.slice(part), labels.slice(part), first + part.begin, cosine, largest_norm};
  }
};

/// What a score is multiplied by to compare it with a screened one.
inline double screen_unit(const Rows& queries, const Rows& gallery) {
  return queries.cosine ? 1 : 1 / (queries.largest_norm * gallery.largest_norm);
}

/// The screened scores of some queries against some gallery rows.
struct Tile {
  Rows queries;
  Rows gallery;
  Buffer screened;        ///< (queries, gallery), fp32 or bf16
  Buffer exact;           ///< the same in fp64, if score_tile() made the tile; else without data
  double error = 0;       ///< of a screened score of unit rows, before it is rounded to its type
  Buffer doubts;          ///< one int64, to which collectors add the pairs that a finer screen might have spared them
  bool same_set = false;  ///< the queries are the gallery, so a row is not its own neighbour
};

/// An entry of a list of neighbours. Lists are int64 Buffers with two columns an entry.
struct Neighbour {
  double score;
  int64_t key;  ///< twice the row, plus one for a match; kNobody in an empty entry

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
/// The rows as they enter the product, in fp32 or bf16: scaled to a norm of at most 1.
void make_screen_rows(const Rows& rows, Buffer screen);
/// Fills tile.exact by the definition, and an fp32 tile.screened from it.
void score_tile(const Tile& tile);
/// Row i against row i, as lists of one match.
void score_diagonal(const Rows& queries, const Rows& gallery, Buffer matches);
/// scores[i] (fp64) is that of the two rows which pairs[i] (int32, two columns) names.
void score_listed_pairs(const Rows& rows, Buffer pairs, Buffer scores);

// A list holds a query's best entries so far, as a heap, until it is sorted.
void clear_lists(Buffer lists);
void collect_neighbours(const Tile& tile, Buffer lists);
/// Keeps each query's best row of the same label, in lists of one.
void collect_best_matches(const Rows& queries, const Rows& gallery, bool same_set, Buffer matches);
/// Adds the entries of `others`, which has the same shape.
void merge_lists(Buffer others, Buffer lists);
/// Best first.
void sort_lists(Buffer lists);

/// Adds to ahead[i] (int64) the gallery rows that beat query i's entry of `matches`, unless that is empty.
void count_ahead_in_rows(const Tile& tile, Buffer matches, Buffer ahead);
/// The other direction: adds to ahead[j] the queries that beat gallery row j's entry of `matches`.
void count_ahead_in_columns(const Tile& tile, Buffer matches, Buffer ahead);

/// Histograms count a pair by its level, floor(score x screen_unit x 2^kLevelBits).
constexpr int kLevelBits = 55;

/// Histogram w has bins of 2^shift levels from starts[w] (int64) on; pairs outside it are passed over. `counts` is
/// int64 (histograms, 2 x bins), a bin's impostors before its genuine pairs. Within one set each pair counts once.
void count_levels(const Tile& tile, Buffer starts, int shift, Buffer counts);

}  // namespace throng::kernels
