// A GPU's collectors that count pairs. A team counts in its shared memory, and adds to the global counts at its end.
#include "kernels/search/team.hpp"
#include "kernels/search/team_collectors.hpp"

namespace throng::kernels::teams {
namespace {

template <class Screened>
void count_ahead_in_rows_as(const Tile& whole, const Buffer& matches, const Buffer& counts) {
  const TileView<Screened> tile(whole);
  const Neighbour* entries = entries_of(matches);
  auto* ahead = counts.as<int64_t>();
  for_each_row_sharing<Picked>(
      "count_ahead_in_rows", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, Picked& picked, int64_t i) {
        const Neighbour match = entries[i];
        if (match.key == Neighbour::kNobody) return;
        const Screened* screened = tile.row(i);
        const int columns = tile.gallery.count;
        const int own = tile.left_out_column(i);
        const float floor = tile.floor_of(match.score, tile.queries.screen_norm(i));
        const float ceiling = tile.ceiling_of(match.score, tile.queries.screen_norm(i));
        // A good match has nothing near it in most tiles, which one pass shows.
        const int maybe_ahead = lanes.count(columns, [&](int j) { return widen(screened[j]) >= floor && j != own; });
        if (maybe_ahead == 0) return;
        int found = lanes.count(columns, [&](int j) { return widen(screened[j]) > ceiling && j != own; });
        const int doubts = maybe_ahead - found;
        const auto is_in_doubt = [&](int j) { return is_between(widen(screened[j]), floor, ceiling) && j != own; };
        pick(lanes, picked, doubts > 0 ? columns : 0, is_in_doubt, [&](int count) {
          score_picked_in_tile(lanes, picked, count, tile, [&](int j) { return Pair{i, j}; });
          found += lanes.count(count, [&](int at) {
            return Neighbour{picked.scores[at], 2 * (tile.gallery.first + picked.places[at])}.beats(match);
          });
        });
        lanes.once([&] {
          ahead[i] += found;
          tile.add_doubts(doubts);
        });
      });
}

/// The shared memory of a team that counts down the columns of one patch of a tile. Each lane has a column, so that
/// reads coalesce, and a tile has enough patches to fill a GPU.
struct Patch {
  static constexpr int kRows = 128;
  static constexpr int kColumns = 128;

  Picked picked;  ///< a place is row x kColumns + column
  float floor[kColumns];
  float ceiling[kColumns];
  int found[kColumns];
};

template <class Screened>
void count_ahead_in_columns_as(const Tile& whole, const Buffer& matches, const Buffer& counts) {
  const TileView<Screened> tile(whole);
  const Neighbour* entries = entries_of(matches);
  auto* ahead = counts.as<int64_t>();
  const int64_t patches_across = ceil_div(tile.gallery.count, Patch::kColumns);
  for_each_row_sharing<Patch>(
      "count_ahead_in_columns", ceil_div(tile.queries.count, Patch::kRows) * patches_across,
      KOKKOS_LAMBDA(const Lanes& lanes, Patch& patch, int64_t number) {
        const int64_t top = number / patches_across * Patch::kRows;
        const int64_t left = number % patches_across * Patch::kColumns;
        const auto height = static_cast<int>(smaller<int64_t>(Patch::kRows, tile.queries.count - top));
        const auto width = static_cast<int>(smaller<int64_t>(Patch::kColumns, tile.gallery.count - left));
        const auto screened = [&](int row, int column) { return widen(tile.row(top + row)[left + column]); };
        // A patch's doubts are few enough for a float to count them exactly.
        const auto doubts = static_cast<int>(lanes.scalar_sum(width, [&](int column) {
          const double score = entries[left + column].score;
          const float floor = patch.floor[column] = tile.floor_of(score, tile.gallery.screen_norm(left + column));
          const float ceiling = patch.ceiling[column] = tile.ceiling_of(score, tile.gallery.screen_norm(left + column));
          int maybe_ahead = 0;
          int surely_ahead = 0;
          for (int row = 0; row < height; ++row) {
            maybe_ahead += screened(row, column) >= floor ? 1 : 0;
            surely_ahead += screened(row, column) > ceiling ? 1 : 0;
          }
          patch.found[column] = surely_ahead;
          return static_cast<float>(maybe_ahead - surely_ahead);
        }));

        const auto pair_at = [&](int at) { return Pair{top + at / Patch::kColumns, left + at % Patch::kColumns}; };
        const auto is_in_doubt = [&](int place) {
          const int column = place % Patch::kColumns;
          return column < width &&
                 is_between(screened(place / Patch::kColumns, column), patch.floor[column], patch.ceiling[column]);
        };
        pick(lanes, patch.picked, doubts > 0 ? height * Patch::kColumns : 0, is_in_doubt, [&](int count) {
          score_picked_in_tile(lanes, patch.picked, count, tile, pair_at);
          share_out(lanes, count, [&](int at) {
            const Pair pair = pair_at(patch.picked.places[at]);
            const Neighbour entry{patch.picked.scores[at], 2 * (tile.queries.first + pair.query)};
            if (entry.beats(entries[pair.gallery])) Kokkos::atomic_add(&patch.found[pair.gallery - left], 1);
          });
        });
        share_out(lanes, width, [&](int column) {
          if (patch.found[column] > 0) Kokkos::atomic_add(ahead + left + column, int64_t{patch.found[column]});
        });
        lanes.once([&] { tile.add_doubts(doubts); });
      });
}

/// A team's own counts for the cells of some histograms. A slot goes to the first cell that needs it, and any other
/// cell of that slot is counted in global memory. So a histogram of up to kSlots cells lies here whole. Of a larger
/// one, a cell that many pairs share is likely to get its slot, and only on such cells would global atomics queue up.
struct Tally {
  static constexpr int kSlots = 1024;
  static constexpr int kFree = -1;

  int cells[kSlots];
  int counts[kSlots];

  KOKKOS_INLINE_FUNCTION void clear(const Lanes& lanes) {
    share_out(lanes, kSlots, [&](int slot) {
      cells[slot] = kFree;
      counts[slot] = 0;
    });
  }
  KOKKOS_INLINE_FUNCTION void add(int cell, int64_t* totals) {
    const int slot = cell % kSlots;
    int owner = *static_cast<volatile int*>(cells + slot);  // it changes once at most, so only kFree can be stale
    if (owner == kFree) owner = Kokkos::atomic_compare_exchange(cells + slot, int{kFree}, cell);
    if (owner == kFree || owner == cell) {
      Kokkos::atomic_add(counts + slot, 1);
    } else {
      Kokkos::atomic_add(totals + cell, int64_t{1});
    }
  }
  KOKKOS_INLINE_FUNCTION void flush(const Lanes& lanes, int64_t* totals) const {
    share_out(lanes, kSlots, [&](int slot) {
      if (counts[slot] > 0) Kokkos::atomic_add(totals + cells[slot], int64_t{counts[slot]});
    });
  }
};

/// The shared memory of a team that sorts a row's pairs into bins, a stretch of columns at a time.
struct Binning {
  static constexpr int kStretch = 4096;

  Picked picked;
  Tally tally;
  bool in_doubt[kStretch];
};

template <class Screened>
void count_between_matches_as(const Tile& whole, const Buffer& matches, const Buffer& counts) {
  const TileView<Screened> tile(whole);
  const Neighbour* entries = entries_of(matches);
  const auto length = static_cast<int>(matches.columns / 2);
  auto* between = counts.as<int64_t>();
  for_each_row_sharing<Binning>(
      "count_between_matches", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, Binning& shared, int64_t i) {
        const Gaps<Screened> gaps(tile, entries, length, i);
        if (gaps.count == 0) return;
        const Screened* screened = tile.row(i);
        const int columns = tile.gallery.count;
        const float floor = gaps.floor();
        if (lanes.count(columns, [&](int j) { return widen(screened[j]) >= floor; }) == 0) return;
        int64_t* totals = between + i * length;
        const auto add = [&](int gap) {
          if (gap < gaps.count) shared.tally.add(gap, totals);
        };
        shared.tally.clear(lanes);
        int64_t doubts = 0;
        for (int base = 0; base < columns; base += Binning::kStretch) {
          const int width = smaller(columns - base, int{Binning::kStretch});
          share_out(lanes, width, [&](int j) {
            const float score = widen(screened[base + j]);
            const int gap = score < floor || tile.matches(i, base + j) ? gaps.count : gaps.by_screen(score);
            shared.in_doubt[j] = gap == Gaps<Screened>::kInDoubt;
            if (!shared.in_doubt[j]) add(gap);
          });
          const auto is_in_doubt = [&](int j) { return shared.in_doubt[j]; };
          pick(lanes, shared.picked, width, is_in_doubt, [&](int count) {
            score_picked_in_tile(lanes, shared.picked, count, tile, [&](int j) { return Pair{i, base + j}; });
            share_out(lanes, count, [&](int at) {
              add(gaps.by_exact_score(shared.picked.scores[at], base + shared.picked.places[at]));
            });
            doubts += count;
          });
        }
        shared.tally.flush(lanes, totals);
        lanes.once([&] { tile.add_doubts(doubts); });
      });
}

}  // namespace

void count_ahead_in_rows(const Tile& tile, Buffer matches, Buffer ahead) {
  tile.screened.type == DType::kBFloat16 ? count_ahead_in_rows_as<BFloat16>(tile, matches, ahead)
                                         : count_ahead_in_rows_as<float>(tile, matches, ahead);
}

void count_ahead_in_columns(const Tile& tile, Buffer matches, Buffer ahead) {
  tile.screened.type == DType::kBFloat16 ? count_ahead_in_columns_as<BFloat16>(tile, matches, ahead)
                                         : count_ahead_in_columns_as<float>(tile, matches, ahead);
}

void count_between_matches(const Tile& tile, Buffer matches, Buffer between) {
  tile.screened.type == DType::kBFloat16 ? count_between_matches_as<BFloat16>(tile, matches, between)
                                         : count_between_matches_as<float>(tile, matches, between);
}

void count_levels(const Tile& whole, Buffer starts, int shift, Buffer counts) {
  const TileView<float> tile(whole);
  const auto* start_of = starts.as<int64_t>();
  auto* totals = counts.as<int64_t>();
  const auto histograms = static_cast<int>(starts.rows);
  const int64_t bins = counts.columns / 2;
  for_each_row_sharing<Binning>(
      "count_levels", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, Binning& shared, int64_t i) {
        const int columns = tile.gallery.count;
        const int first = tile.first_counted_column(i);
        if (first == columns) return;
        const float* screened = tile.row(i);
        const double error = tile.level_error(i);
        // Whether two levels would be counted differently in any histogram.
        const auto differ = [&](int64_t low, int64_t high) {
          for (int histogram = 0; histogram < histograms; ++histogram) {
            const int64_t low_bin = (low - start_of[histogram]) >> shift;
            const int64_t high_bin = (high - start_of[histogram]) >> shift;
            if (low_bin != high_bin && high_bin >= 0 && low_bin < bins) return true;
          }
          return false;
        };
        const auto add = [&](int j, int64_t level) {
          for (int histogram = 0; histogram < histograms; ++histogram) {
            const int64_t bin = (level - start_of[histogram]) >> shift;
            if (bin < 0 || bin >= bins) continue;
            shared.tally.add(static_cast<int>(2 * (histogram * bins + bin)) + (tile.matches(i, j) ? 1 : 0), totals);
          }
        };
        shared.tally.clear(lanes);
        int64_t doubts = 0;
        for (int base = first; base < columns; base += Binning::kStretch) {
          const int width = smaller(columns - base, int{Binning::kStretch});
          share_out(lanes, width, [&](int j) {
            const int64_t low = level_of(screened[base + j] - error);
            shared.in_doubt[j] = differ(low, level_of(screened[base + j] + error));
            if (!shared.in_doubt[j]) add(base + j, low);
          });
          const auto is_in_doubt = [&](int j) { return shared.in_doubt[j]; };
          pick(lanes, shared.picked, width, is_in_doubt, [&](int count) {
            score_picked_in_tile(lanes, shared.picked, count, tile, [&](int j) { return Pair{i, base + j}; });
            share_out(lanes, count, [&](int at) {
              add(base + shared.picked.places[at], level_of(shared.picked.scores[at] * tile.unit));
            });
            doubts += count;
          });
        }
        shared.tally.flush(lanes, totals);
        lanes.once([&] { tile.add_doubts(doubts); });
      });
}

}  // namespace throng::kernels::teams
