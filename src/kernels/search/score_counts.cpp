// A CPU's collectors that count pairs: those that beat a match, which gives its place in the results, and histograms.
#include "core/prefetch.hpp"
#include "kernels/search/pair_score.hpp"
#include "kernels/search/team_collectors.hpp"

namespace throng::kernels {
namespace {

/// A walk down a tile's columns prefetches this many rows ahead.
constexpr int kRowsAhead = 8;

template <class Screened>
void count_ahead_in_rows_as(const Tile& whole, const Buffer& matches, const Buffer& counts) {
  const TileView<Screened> tile(whole);
  const Neighbour* entries = entries_of(matches);
  auto* ahead = counts.as<int64_t>();
  for_each_row(
      "count_ahead_in_rows", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, int64_t i) {
        const Neighbour match = entries[i];
        if (match.key == Neighbour::kNobody) return;
        const Screened* screened = tile.row(i);
        const int columns = tile.gallery.count;
        const float floor = tile.floor_of(match.score, tile.queries.screen_norm(i));
        const float ceiling = tile.ceiling_of(match.score, tile.queries.screen_norm(i));
        const auto is_ahead = [&](int64_t j) { return tile.beats(i, j, 2 * (tile.gallery.first + j), match); };
        // These two change only inside lanes.once(), which always picks the same lane.
        int64_t found = 0;
        int64_t doubts = 0;
        const int maybe_ahead = lanes.count(columns, [&](int j) { return widen(screened[j]) >= floor; });
        if (maybe_ahead == 0) return;
        const int surely_ahead = lanes.count(columns, [&](int j) { return widen(screened[j]) > ceiling; });
        for_each_passing(
            lanes, maybe_ahead > surely_ahead ? columns : 0,
            [&](int j) { return is_between(widen(screened[j]), floor, ceiling); },
            [&](int j) {
              found += is_ahead(j) ? 1 : 0;
              ++doubts;
            });
        lanes.once([&] {
          const int64_t own = tile.own_column(i);
          const bool met_own = tile.same_set && 0 <= own && own < columns && widen(screened[own]) >= floor;
          if (met_own && is_ahead(own)) --found;
          ahead[i] += surely_ahead + found;
          tile.add_doubts(doubts);
        });
      });
}

template <class Screened>
void count_ahead_in_columns_as(const Tile& whole, const Buffer& matches, const Buffer& counts) {
  const TileView<Screened> tile(whole);
  const Neighbour* entries = entries_of(matches);
  auto* ahead = counts.as<int64_t>();
  // A core walks down a whole strip of columns at once.
  for_each(
      "count_ahead_in_columns", ceil_div(tile.gallery.count, kStrip), KOKKOS_LAMBDA(int64_t strip) {
        const int64_t left = strip * kStrip;
        const auto width = static_cast<int>(smaller<int64_t>(kStrip, tile.gallery.count - left));
        float floor[kStrip] = {};
        float ceiling[kStrip] = {};
        int32_t found[kStrip] = {};
        for (int j = 0; j < width; ++j) {
          floor[j] = tile.floor_of(entries[left + j].score, tile.gallery.screen_norm(left + j));
          ceiling[j] = tile.ceiling_of(entries[left + j].score, tile.gallery.screen_norm(left + j));
        }
        int64_t doubts = 0;
        for (int64_t i = 0; i < tile.queries.count; ++i) {
          const Screened* screened = tile.row(i) + left;
          if (i + kRowsAhead < tile.queries.count) prefetch(tile.row(i + kRowsAhead) + left, width);
          const auto may_be_ahead = [&](int j) { return widen(screened[j]) >= floor[j]; };
          const auto count_over = [&](int columns) {
            int count = 0;
            for (int j = 0; j < columns; ++j) count += may_be_ahead(j) ? 1 : 0;
            return count;
          };
          if ((width == kStrip ? count_over(kStrip) : count_over(width)) == 0) continue;
          for (int j = 0; j < width; ++j) found[j] += widen(screened[j]) > ceiling[j] ? 1 : 0;
          visit_passing_in_strip(
              width, [&](int j) { return is_between(widen(screened[j]), floor[j], ceiling[j]); },
              [&](int j) {
                found[j] += tile.beats(i, left + j, 2 * (tile.queries.first + i), entries[left + j]) ? 1 : 0;
                ++doubts;
              });
        }
        for (int j = 0; j < width; ++j) ahead[left + j] += found[j];
        tile.add_doubts(doubts);
      });
}

template <class Screened>
void count_between_matches_as(const Tile& whole, const Buffer& matches, const Buffer& counts) {
  const TileView<Screened> tile(whole);
  const Neighbour* entries = entries_of(matches);
  const auto length = static_cast<int>(matches.columns / 2);
  auto* between = counts.as<int64_t>();
  for_each_row(
      "count_between_matches", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, int64_t i) {
        const Gaps<Screened> gaps(tile, entries, length, i);
        if (gaps.count == 0) return;
        const Screened* screened = tile.row(i);
        const float floor = gaps.floor();
        int64_t doubts = 0;  // changes only inside lanes.once(), which always picks the same lane
        for_each_passing(
            lanes, tile.gallery.count, [&](int j) { return widen(screened[j]) >= floor; },
            [&](int j) {
              if (tile.matches(i, j)) return;
              int gap = gaps.by_screen(widen(screened[j]));
              if (gap == Gaps<Screened>::kInDoubt) {
                gap = gaps.by_exact_score(tile.exact_score(i, j), j);
                ++doubts;
              }
              if (gap < gaps.count) ++between[i * length + gap];
            });
        lanes.once([&] { tile.add_doubts(doubts); });
      });
}

}  // namespace

void count_ahead_in_rows(const Tile& tile, Buffer matches, Buffer ahead) {
  if (teams::work_on(ahead)) return teams::count_ahead_in_rows(tile, matches, ahead);
  tile.screened.type == DType::kBFloat16 ? count_ahead_in_rows_as<BFloat16>(tile, matches, ahead)
                                         : count_ahead_in_rows_as<float>(tile, matches, ahead);
}

void count_ahead_in_columns(const Tile& tile, Buffer matches, Buffer ahead) {
  if (teams::work_on(ahead)) return teams::count_ahead_in_columns(tile, matches, ahead);
  tile.screened.type == DType::kBFloat16 ? count_ahead_in_columns_as<BFloat16>(tile, matches, ahead)
                                         : count_ahead_in_columns_as<float>(tile, matches, ahead);
}

void count_between_matches(const Tile& tile, Buffer matches, Buffer between) {
  if (teams::work_on(between)) return teams::count_between_matches(tile, matches, between);
  tile.screened.type == DType::kBFloat16 ? count_between_matches_as<BFloat16>(tile, matches, between)
                                         : count_between_matches_as<float>(tile, matches, between);
}

void count_levels(const Tile& whole, Buffer starts, int shift, Buffer counts) {
  if (teams::work_on(counts)) return teams::count_levels(whole, starts, shift, counts);
  const TileView<float> tile(whole);
  const auto* start_of = starts.as<int64_t>();
  auto* bins = counts.as<int64_t>();
  const int64_t histograms = starts.rows;
  const int64_t width = counts.columns / 2;
  const double level_size = std::ldexp(1.0, -kLevelBits);
  for_each_row(
      "count_levels", tile.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, int64_t i) {
        const int columns = tile.gallery.count;
        const int first = tile.first_counted_column(i);
        const float* screened = tile.row(i);
        const double error = tile.level_error(i);
        for (int64_t histogram = 0; histogram < histograms; ++histogram) {
          const int64_t start = start_of[histogram];
          const auto low = static_cast<float>(static_cast<double>(start) * level_size - error);
          const auto high = static_cast<float>(static_cast<double>(start + (width << shift)) * level_size + error);
          const auto is_near = [&](int j) { return is_between(screened[j], low, high); };
          // Counts a pair, and returns whether its exact score was needed to find its bin.
          const auto count = [&](int j) {
            int64_t bin = (level_of(screened[j] - error) - start) >> shift;
            const bool in_doubt = bin != (level_of(screened[j] + error) - start) >> shift;
            if (in_doubt) bin = (level_of(tile.exact_score(i, j) * tile.unit) - start) >> shift;
            if (0 <= bin && bin < width) {
              Kokkos::atomic_add(bins + 2 * (histogram * width + bin) + (tile.matches(i, j) ? 1 : 0), int64_t{1});
            }
            return in_doubt;
          };
          float doubts = 0;
          for (int base = first; base < columns; base += kStrip) {
            const int strip = smaller(kStrip, columns - base);
            if (!any_of(lanes, strip, [&](int j) { return is_near(base + j); })) continue;
            doubts +=
                lanes.scalar_sum(strip, [&](int j) { return is_near(base + j) && count(base + j) ? 1.0F : 0.0F; });
          }
          lanes.once([&] { tile.add_doubts(static_cast<int64_t>(doubts)); });
        }
      });
}

}  // namespace throng::kernels
