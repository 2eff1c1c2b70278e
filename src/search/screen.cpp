#include "search/screen.hpp"

#include "core/error.hpp"
#include "device/tf32.hpp"

namespace throng {
namespace {

/// A tile of few rows is still in the cache when it is collected. That pays only with a prepared gallery, since the
/// other products pack the gallery again for each tile.
constexpr int64_t kPreparedTileRows = 128;

/// With more than this fraction of a tile's pairs in doubt, scoring them costs more than the next finer screen does.
/// These limits were set on a CPU. Counting a GPU's operations and memory traffic gives about the same.
double doubt_limit(ScreenKind kind) { return kind == ScreenKind::kFloat32 ? 0.15 : 0.03; }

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

Screen::Screen(ScreenKind cheapest, const SweepPlan& plan, int64_t dimensions, const Device& device,
               Collectives& collectives)
    : collectives_(collectives),
      cheapest_(cheapest),
      kind_(cheapest),
      tile_rows_(cheapest == ScreenKind::kPrepared ? std::min(plan.tile_rows, kPreparedTileRows) : plan.tile_rows),
      queries_(plan.block_rows, dimensions, cheapest, device),
      gallery_(plan.tile_columns, dimensions, cheapest, device),
      screened_(device, DType::kFloat32, tile_rows_, plan.tile_columns),
      exact_(device, DType::kFloat64, tile_rows_, plan.tile_columns),
      doubts_(device, DType::kInt64, 1),
      staged_doubts_(Array::staging(device, DType::kInt64, 1)) {
  require(cheapest != ScreenKind::kPrepared || device.space == Space::kHost, "a prepared screen must run on a CPU");
  change_to(cheapest);
}

void Screen::set_queries(const kernels::Rows& block) { queries_.set(block); }

void Screen::scan(const kernels::Rows& columns, bool same_set, const Collect& collect) {
  gallery_.set(columns);
  if (cheapest_ == ScreenKind::kPrepared) prepared_gallery_.set(transposed(gallery_.as(cheapest_)));
  for (const Range rows : chunks({0, queries_.rows.size()}, tile_rows_)) {
    collect(form(rows, same_set), rows);
    unjudged_pairs_ += rows.size() * columns.size();
    unjudged_matches_ += 2 * std::min(rows.size(), columns.size());  // a match ties with itself, in both directions
    if (doubts_.space == Space::kHost || is_on_trial_) wait_and_adapt();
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
    const Tf32Scope true_fp32(/*allowed=*/false);  // screen_error() holds for nothing less
    multiply(queries, transposed(gallery_.as(kind_)), tile.screened);
  }
  kernels::hide_left_out_pairs(tile);
  ++tiles_.at(index_of(kind_));
  return tile;
}

void Screen::wait_and_adapt() {
  queue_copy(doubts_, staged_doubts_);
  collectives_.synchronise();
  if (unjudged_pairs_ == 0) return;
  const int64_t doubts = *staged_doubts_.as<int64_t>() - judged_doubts_;
  adapt(static_cast<double>(doubts - unjudged_matches_) > doubt_limit(kind_) * static_cast<double>(unjudged_pairs_));
  judged_doubts_ += doubts;
  unjudged_pairs_ = unjudged_matches_ = 0;
}

void Screen::adapt(bool too_many_doubts) {
  if (too_many_doubts && kind_ != ScreenKind::kExact) {
    const ScreenKind finer = kind_ == ScreenKind::kFloat32 ? ScreenKind::kExact : ScreenKind::kFloat32;
    // A screen that fails at once is left alone for longer each time.
    int64_t& patience = patience_.at(index_of(finer));
    patience = times_judged_good_ == 0 ? 4 * patience : 1;
    change_to(finer);
  } else if (is_on_trial_) {
    is_on_trial_ = false;
  } else if (++times_judged_good_ >= patience_.at(index_of(kind_)) && kind_ != cheapest_) {
    change_to(kind_ == ScreenKind::kExact ? ScreenKind::kFloat32 : cheapest_);
  }
}

void Screen::change_to(ScreenKind kind) {
  kind_ = kind;
  times_judged_good_ = 0;
  is_on_trial_ = doubts_.space == Space::kCuda && kind != ScreenKind::kExact;
}

}  // namespace throng
