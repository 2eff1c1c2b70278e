#include "kernels/search/pair_score.hpp"

#include "kernels/search/team.hpp"

namespace throng::kernels {
namespace {

/// score_tile() computes kBlock x kBlock pairs at once, which is as many as a core has vector registers for.
#ifdef THRONG_KERNELS_ON_GPU
constexpr int kBlock = 1;
#else
constexpr int kBlock = 3;
#endif

template <class T>
void measure_norms_as(const Rows& rows) {
  const RowsView view(rows);
  auto* norms = rows.norms.as<double>();
  for_each(
      "measure_norms", rows.size(),
      KOKKOS_LAMBDA(int64_t i) { norms[i] = sqrt(dot_product(view.row<T>(i), view.row<T>(i), view.dimensions)); });
}

template <class T, class Screen>
void make_screen_rows_as(const Rows& rows, const Buffer& screen) {
  const RowsView view(rows);
  auto* out = screen.as<Screen>();
  for_each_row(
      "make_screen_rows", rows.size(), KOKKOS_LAMBDA(const Lanes& lanes, int64_t i) {
        const T* from = view.row<T>(i);
        Screen* to = out + i * view.dimensions;
        const double scale = view.screen_scale(i);
        lanes.each(view.dimensions, [&](int j) { to[j] = narrow<Screen>(static_cast<float>(from[j] * scale)); });
      });
}

template <class T>
void score_tile_as(const Tile& tile) {
  const PairsView pairs(tile.queries, tile.gallery);
  const double unit = screen_unit(tile.queries, tile.gallery);
  auto* exact = tile.exact.as<double>();
  auto* screened = tile.screened.as<float>();
  const int rows = pairs.queries.count;
  const int columns = pairs.gallery.count;
  // The tile is covered in strips of columns, so that a strip's gallery rows stay in the cache.
  const int64_t blocks_down = ceil_div(rows, kBlock);
  const int64_t blocks = ceil_div(columns, kStrip * kBlock) * blocks_down * kStrip;
  for_each(
      "score_tile", blocks, KOKKOS_LAMBDA(int64_t block) {
        const int64_t top = block / kStrip % blocks_down * kBlock;
        const int64_t left = (block / (kStrip * blocks_down) * kStrip + block % kStrip) * kBlock;
        if (left >= columns) return;
        const T* queries[kBlock];
        const T* gallery[kBlock];
        for (int a = 0; a < kBlock; ++a) {
          queries[a] = pairs.queries.row<T>(smaller<int64_t>(top + a, rows - 1));
          gallery[a] = pairs.gallery.row<T>(smaller<int64_t>(left + a, columns - 1));
        }
        double dots[kBlock][kBlock];
        dot_products<kBlock, kBlock, T>(queries, gallery, pairs.queries.dimensions, dots);
        for (int64_t i = top; i < smaller<int64_t>(top + kBlock, rows); ++i) {
          for (int64_t j = left; j < smaller<int64_t>(left + kBlock, columns); ++j) {
            const double score = pairs.from_dot(dots[i - top][j - left], i, j);
            exact[i * columns + j] = score;
            screened[i * columns + j] = static_cast<float>(score * unit);
          }
        }
      });
}

template <class Screened>
void hide_left_out_pairs_as(const Tile& tile) {
  const PairsView pairs(tile.queries, tile.gallery);
  auto* screened = tile.screened.as<Screened>();
  for_each_row(
      "hide_left_out_pairs", pairs.queries.count, KOKKOS_LAMBDA(const Lanes& lanes, int64_t i) {
        const bool is_junk = pairs.queries.labels[i] == kJunkLabel;
        share_out(lanes, pairs.gallery.count, [&](int j) {
          if (is_junk || pairs.gallery.labels[j] == kJunkLabel || (pairs.matches(i, j) && pairs.share_camera(i, j))) {
            screened[i * pairs.gallery.count + j] = narrow<Screened>(float{kHidden});
          }
        });
      });
}

bool is_fp64(const Rows& rows) { return rows.values.type == DType::kFloat64; }

}  // namespace

void measure_norms(const Rows& rows) { is_fp64(rows) ? measure_norms_as<double>(rows) : measure_norms_as<float>(rows); }

void make_screen_rows(const Rows& rows, Buffer screen) {
  if (screen.type == DType::kBFloat16) {
    is_fp64(rows) ? make_screen_rows_as<double, BFloat16>(rows, screen)
                  : make_screen_rows_as<float, BFloat16>(rows, screen);
  } else {
    is_fp64(rows) ? make_screen_rows_as<double, float>(rows, screen) : make_screen_rows_as<float, float>(rows, screen);
  }
}

void score_tile(const Tile& tile) { is_fp64(tile.queries) ? score_tile_as<double>(tile) : score_tile_as<float>(tile); }

void hide_left_out_pairs(const Tile& tile) {
  if (!tile.queries.has_cameras()) return;
  tile.screened.type == DType::kBFloat16 ? hide_left_out_pairs_as<BFloat16>(tile) : hide_left_out_pairs_as<float>(tile);
}

void score_diagonal(const Rows& queries, const Rows& gallery, Buffer matches) {
  const PairsView pairs(queries, gallery);
  Neighbour* out = entries_of(matches);
  for_each(
      "score_diagonal", queries.size(),
      KOKKOS_LAMBDA(int64_t i) { out[i] = {pairs.score(i, i), 2 * (pairs.gallery.first + i) + 1}; });
}

void score_listed_pairs(const Rows& rows, Buffer pairs, Buffer scores) {
  const PairsView view(rows, rows);
  const auto* listed = pairs.as<int32_t>();
  auto* out = scores.as<double>();
  for_each(
      "score_listed_pairs", pairs.rows,
      KOKKOS_LAMBDA(int64_t i) { out[i] = view.score(listed[2 * i], listed[2 * i + 1]); });
}

}  // namespace throng::kernels
