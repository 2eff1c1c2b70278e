#include "eval/screen.hpp"

#include "tensor/product.hpp"

namespace throng {
namespace {

/// The share of a tile's pairs above which settling them one by one costs more than the next finer screen does.
double bearable_doubts(ScreenKind kind, Space space) {
  if (space == Space::kCuda) return kind == ScreenKind::kBFloat16 ? 1e-4 : 1e-2;
  return kind == ScreenKind::kBFloat16 ? 0.03 : 0.15;
}

size_t index_of(ScreenKind kind) { return static_cast<size_t>(kind); }

}  // namespace

double screen_error(ScreenKind kind, int64_t dimensions) {
  if (kind == ScreenKind::kExact) return 0;
  // Rounding both rows moves each product by 2u + u^2 of its size, and Cauchy-Schwarz bounds the sizes' sum by 1. A sum
  // in fp32, in any order, adds an ulp for each term, which also covers hardware that truncates.
  const double rounding = (kind == ScreenKind::kBFloat16 ? 0x1p-8 : 0) + 0x1p-23;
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
  const Buffer copy = copies.at(index_of(kind)).first(rows.size());
  if (!made.at(index_of(kind))) kernels::make_screen_rows(rows, copy);
  made.at(index_of(kind)) = true;
  return copy;
}

Screen::Screen(ScreenKind cheapest, const SweepPlan& plan, int64_t dimensions, const Device& device)
    : cheapest_(cheapest),
      kind_(cheapest),
      tile_rows_(plan.tile_rows),
      queries_(plan.block_rows, dimensions, cheapest, device),
      gallery_(plan.tile_columns, dimensions, cheapest, device),
      screened_(device, DType::kFloat32, plan.tile_rows, plan.tile_columns),
      exact_(device, DType::kFloat64, plan.tile_rows, plan.tile_columns),
      doubts_(device, DType::kInt64, 1) {}

void Screen::set_queries(const kernels::Rows& block) { queries_.set(block); }

void Screen::scan(const kernels::Rows& columns, bool same_set, const Collect& collect) {
  gallery_.set(columns);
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
  const size_t index = index_of(kind_);
  if (kind_ != ScreenKind::kExact && static_cast<double>(doubts - matches) >
                                         bearable_doubts(kind_, doubts_.space) * static_cast<double>(rows * columns)) {
    // A screen that fails at its first tile is left alone for longer each time.
    patience_.at(index + 1) = tiles_of_kind_ == 0 ? 4 * patience_.at(index + 1) : 1;
    kind_ = static_cast<ScreenKind>(index + 1);
    tiles_of_kind_ = 0;
  } else if (++tiles_of_kind_ >= patience_.at(index) && kind_ != cheapest_) {
    kind_ = static_cast<ScreenKind>(index - 1);
    tiles_of_kind_ = 0;
  }
}

}  // namespace throng
