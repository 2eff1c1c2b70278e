#include "search/screen.hpp"

namespace throng {
namespace {

/// A tile of few rows is still in the cache when it is collected. That pays only with a prepared gallery, since the
/// other products pack the gallery again for each tile.
constexpr int64_t kPreparedTileRows = 128;

/// With more than this fraction of a tile's pairs in doubt, scoring them costs more than the next finer screen does.
double doubt_limit(ScreenKind kind, Space space) {
  if (space == Space::kCuda) return kind == ScreenKind::kBFloat16 ? 1e-4 : 1e-2;
  return kind == ScreenKind::kFloat32 ? 0.15 : 0.03;
}

size_t index_of(ScreenKind kind) { return static_cast<size_t>(kind); }

}  // namespace

ScreenKind fastest_screen(Space space) {
  if (has_fast_bf16(space)) return ScreenKind::kBFloat16;
  return PreparedFactor::is_fast(space) ? ScreenKind::kPrepared : ScreenKind::kFloat32;
}

double screen_error(ScreenKind kind, int64_t dimensions) {
  if (kind == ScreenKind::kExact) return 0;
  // Rounding moves each row by u of its norm, and so by Cauchy-Schwarz their product by 2u + u^2. A sum in fp32, in any
  // order, adds an ulp for each term, which also covers hardware that truncates.
  double rounding = 0x1p-23;
  if (kind == ScreenKind::kBFloat16) rounding += 0x1p-8;
  if (kind == ScreenKind::kPrepared) rounding += PreparedFactor::rounding(dimensions);
  const double summing = static_cast<double>(dimensions + 1) * 0x1p-23;
  return (1 + rounding) * (1 + rounding) / (1 - summing) - 1;
}

Screen::Operand::Operand(int64_t capacity, int64_t dimensions, ScreenKind cheapest, const Device& device)
    : copies{Array(device, DType::kBFloat16, cheapest == ScreenKind::kBFloat16 ? capacity : 0, dimensions),
             Array(device, DType::kFloat32, capacity, dimensions)} {}

void Screen::Operand::set(const kernels::Rows& new_rows) {
  rows = new_rows;
  made = {};
}

Buffer Screen::Operand::as(ScreenKind kind) {
  const size_t index = kind == ScreenKind::kBFloat16 ? 0 : 1;
  const Buffer copy = copies.at(index).first(rows.size());
  if (!made.at(index)) kernels::make_screen_rows(rows, copy);
  made.at(index) = true;
  return copy;
}

Screen::Screen(ScreenKind cheapest, const SweepPlan& plan, int64_t dimensions, const Device& device)
    : cheapest_(cheapest),
      kind_(cheapest),
      tile_rows_(cheapest == ScreenKind::kPrepared ? std::min(plan.tile_rows, kPreparedTileRows) : plan.tile_rows),
      queries_(plan.block_rows, dimensions, cheapest, device),
      gallery_(plan.tile_columns, dimensions, cheapest, device),
      screened_(device, DType::kFloat32, tile_rows_, plan.tile_columns),
      exact_(device, DType::kFloat64, tile_rows_, plan.tile_columns),
      doubts_(device, DType::kInt64, 1) {}

void Screen::set_queries(const kernels::Rows& block) { queries_.set(block); }

void Screen::scan(const kernels::Rows& columns, bool same_set, const Collect& collect) {
  gallery_.set(columns);
  if (cheapest_ == ScreenKind::kPrepared) prepared_gallery_.set(transposed(gallery_.as(cheapest_)));
  for (const Range rows : chunks({0, queries_.rows.size()}, tile_rows_)) {
    collect(form(rows, same_set), rows);
    adapt(rows.size(), columns.size());
  }
}

kernels::Tile Screen::form(Range rows, bool same_set) {
  kernels::Tile tile{.queries = queries_.rows.slice(rows),
                     .gallery = gallery_.rows,
                     .screened = screened_.reshaped(rows.size(), gallery_.rows.size()),
                     .error = screen_error(kind_, gallery_.rows.values.columns),
                     .doubts = doubts_,
                     .same_set = same_set};
  if (kind_ == ScreenKind::kExact) {
    tile.exact = exact_.reshaped(rows.size(), gallery_.rows.size());
    kernels::score_tile(tile);
  } else if (kind_ == ScreenKind::kPrepared) {
    prepared_gallery_.multiply(queries_.as(kind_).slice(rows), tile.screened);
  } else {
    const Buffer queries = queries_.as(kind_).slice(rows);
    tile.screened.type = product_type(queries.space, queries.type);
    multiply(queries, transposed(gallery_.as(kind_)), tile.screened);
  }
  ++tiles_.at(index_of(kind_));
  return tile;
}

void Screen::adapt(int64_t rows, int64_t columns) {
  const int64_t doubts = to_vector<int64_t>(doubts_)[0] - doubts_so_far_;
  doubts_so_far_ += doubts;
  const int64_t matches = 2 * std::min(rows, columns);  // a match ties with itself, in both directions, on any screen
  if (kind_ != ScreenKind::kExact &&
      static_cast<double>(doubts - matches) > doubt_limit(kind_, doubts_.space) * static_cast<double>(rows * columns)) {
    kind_ = kind_ == ScreenKind::kFloat32 ? ScreenKind::kExact : ScreenKind::kFloat32;
    // A screen that fails at its first tile is left alone for longer each time.
    int64_t& patience = patience_.at(index_of(kind_));
    patience = tiles_of_kind_ == 0 ? 4 * patience : 1;
    tiles_of_kind_ = 0;
  } else if (++tiles_of_kind_ >= patience_.at(index_of(kind_)) && kind_ != cheapest_) {
    kind_ = kind_ == ScreenKind::kExact ? ScreenKind::kFloat32 : cheapest_;
    tiles_of_kind_ = 0;
  }
}

}  // namespace throng
