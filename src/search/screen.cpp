#include "search/screen.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "device/tf32.hpp"

namespace throng {
namespace {

/// A tile of few rows is still in the cache when it is collected. But only a prepared gallery is not packed again for
/// each tile, and only one in int8 is packed quickly.
constexpr int64_t kPreparedTileRows = 128;
constexpr int64_t kInt8TileRows = 256;
/// int8 fails on some ordinary embeddings, and then nearly every pair is scored exactly. So it is tried on a few rows.
constexpr int64_t kInt8TrialRows = 32;

/// With more than this fraction of a tile's pairs in doubt, scoring them costs more than the next finer screen does.
/// These limits were set on a CPU. Counting a GPU's operations and memory traffic gives about the same.
double doubt_limit(ScreenKind kind) {
  if (kind == ScreenKind::kInt8) return 0.015;
  return kind == ScreenKind::kFloat32 ? 0.15 : 0.03;
}

size_t index_of(ScreenKind kind) { return static_cast<size_t>(kind); }

ScreenKind fastest_after_int8(Space space) {
  if (has_fast_bf16(space)) return ScreenKind::kBFloat16;
  return PreparedFactor::is_fast(space) ? ScreenKind::kPrepared : ScreenKind::kFloat32;
}

std::vector<ScreenKind> ladder_from(ScreenKind cheapest, Space space) {
  std::vector<ScreenKind> ladder{cheapest};
  if (cheapest == ScreenKind::kInt8) ladder.push_back(fastest_after_int8(space));
  for (const ScreenKind finer : {ScreenKind::kFloat32, ScreenKind::kExact}) {
    if (ladder.back() < finer) ladder.push_back(finer);
  }
  return ladder;
}

void check_int8_screen(int64_t dimensions) {
  if (dimensions > Int8Rows::kLongestRow) {
    throw InputError("--screen int8 takes at most {} dimensions, and these rows have {}. Leave it out.",
                     Int8Rows::kLongestRow, dimensions);
  }
  if (!Int8Rows::sums_are_exact()) {
    throw InputError(
        "--screen int8 needs exact sums, and LibTorch's overflow here. Leave it out, or unset ONEDNN_MAX_CPU_ISA.");
  }
}

}  // namespace

ScreenKind fastest_screen(Space space, int64_t dimensions) {
  return Int8Rows::is_fast(space, dimensions) ? ScreenKind::kInt8 : fastest_after_int8(space);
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

Screen::Operand::Operand(int64_t capacity, int64_t dimensions, const std::vector<ScreenKind>& kinds,
                         const Device& device)
    : copies{Array(device, DType::kBFloat16, std::ranges::count(kinds, ScreenKind::kBFloat16) > 0 ? capacity : 0,
                   dimensions),
             Array(device, DType::kFloat32, capacity, dimensions)},
      bytes(kinds.front() == ScreenKind::kInt8 ? capacity : 0, dimensions) {}

void Screen::Operand::set(const kernels::Rows& new_rows) {
  rows = new_rows;
  made = {};
}

bool Screen::Operand::is_first_use(ScreenKind kind) { return !std::exchange(made.at(index_of(kind)), true); }

Buffer Screen::Operand::as(ScreenKind kind) {
  const Buffer copy = copies.at(kind == ScreenKind::kBFloat16 ? 0 : 1).first(rows.size());
  if (is_first_use(kind)) kernels::make_screen_rows(rows, copy);
  return copy;
}

const Int8Rows& Screen::Operand::as_int8() {
  if (is_first_use(ScreenKind::kInt8)) bytes.set(as(ScreenKind::kFloat32));
  return bytes;
}

Screen::Screen(ScreenKind cheapest, const SweepPlan& plan, int64_t dimensions, const Device& device,
               Collectives& collectives)
    : collectives_(collectives),
      ladder_(ladder_from(cheapest, device.space)),
      tile_rows_(cheapest == ScreenKind::kPrepared ? std::min(plan.tile_rows, kPreparedTileRows) : plan.tile_rows),
      queries_(plan.block_rows, dimensions, ladder_, device),
      gallery_(plan.tile_columns, dimensions, ladder_, device),
      screened_(device, DType::kFloat32, tile_rows_, plan.tile_columns),
      exact_(device, DType::kFloat64, tile_rows_, plan.tile_columns),
      doubts_(device, DType::kInt64, 1),
      staged_doubts_(Array::staging(device, DType::kInt64, 1)) {
  require(device.space == Space::kHost || (cheapest != ScreenKind::kInt8 && cheapest != ScreenKind::kPrepared),
          "a screen in integers must run on a CPU");
  if (cheapest == ScreenKind::kInt8) check_int8_screen(dimensions);
  change_to(0);
}

void Screen::set_queries(const kernels::Rows& block) { queries_.set(block); }

void Screen::scan(const kernels::Rows& columns, bool same_set, const Collect& collect) {
  gallery_.set(columns);
  for (Range rows; rows.end < queries_.rows.size();) {
    rows = {rows.end, std::min(rows.end + next_tile_rows(), queries_.rows.size())};
    collect(form(rows, same_set), rows);
    unjudged_pairs_ += rows.size() * columns.size();
    unjudged_matches_ += 2 * std::min(rows.size(), columns.size());  // a match ties with itself, in both directions
    if (doubts_.space == Space::kHost || is_on_trial_) wait_and_adapt();
  }
}

int64_t Screen::next_tile_rows() const {
  if (kind() == ScreenKind::kInt8) return std::min(tile_rows_, times_judged_good_ > 0 ? kInt8TileRows : kInt8TrialRows);
  return kind() == ScreenKind::kPrepared ? std::min(tile_rows_, kPreparedTileRows) : tile_rows_;
}

kernels::Tile Screen::form(Range rows, bool same_set) {
  kernels::Tile tile{.queries = queries_.rows.slice(rows),
                     .gallery = gallery_.rows,
                     .screened = screened_.reshaped(rows.size(), gallery_.rows.size()),
                     .error = screen_error(kind(), gallery_.rows.values.columns),
                     .doubts = doubts_,
                     .same_set = same_set};
  if (kind() == ScreenKind::kExact) {
    tile.exact = exact_.reshaped(rows.size(), gallery_.rows.size());
    kernels::score_tile(tile);
  } else if (kind() == ScreenKind::kInt8) {
    const Int8Rows& queries = queries_.as_int8();
    const Int8Rows& gallery = gallery_.as_int8();
    queries.multiply(rows, gallery, tile.screened);
    tile.pair_errors = {tile.error, &queries.roundings()[rows.begin], gallery.roundings().data()};
    tile.error = tile.pair_errors.bound(queries.rounding(rows), gallery.rounding({0, gallery_.rows.size()}));
  } else if (kind() == ScreenKind::kPrepared) {
    if (gallery_.is_first_use(kind())) prepared_gallery_.set(transposed(gallery_.as(ScreenKind::kFloat32)));
    prepared_gallery_.multiply(queries_.as(ScreenKind::kFloat32).slice(rows), tile.screened);
  } else {
    const Buffer queries = queries_.as(kind()).slice(rows);
    tile.screened.type = product_type(queries.space, queries.type);
    const Tf32Scope true_fp32(/*allowed=*/false);  // screen_error() holds for nothing less
    multiply(queries, transposed(gallery_.as(kind())), tile.screened);
  }
  kernels::hide_left_out_pairs(tile);
  ++tiles_.at(index_of(kind()));
  return tile;
}

void Screen::wait_and_adapt() {
  queue_copy(doubts_, staged_doubts_);
  collectives_.synchronise();
  if (unjudged_pairs_ == 0) return;
  const int64_t doubts = *staged_doubts_.as<int64_t>() - judged_doubts_;
  adapt(static_cast<double>(doubts - unjudged_matches_) > doubt_limit(kind()) * static_cast<double>(unjudged_pairs_));
  judged_doubts_ += doubts;
  unjudged_pairs_ = unjudged_matches_ = 0;
}

void Screen::adapt(bool too_many_doubts) {
  if (too_many_doubts && kind() != ScreenKind::kExact) {
    // A screen that fails at once is left alone for longer each time.
    int64_t& patience = patience_.at(index_of(ladder_[rung_ + 1]));
    patience = times_judged_good_ == 0 ? 4 * patience : 1;
    change_to(rung_ + 1);
  } else if (is_on_trial_) {
    is_on_trial_ = false;
  } else if (++times_judged_good_ >= patience_.at(index_of(kind())) && rung_ > 0) {
    change_to(rung_ - 1);
  }
}

void Screen::change_to(size_t rung) {
  rung_ = rung;
  times_judged_good_ = 0;
  is_on_trial_ = doubts_.space == Space::kCuda && kind() != ScreenKind::kExact;
}

}  // namespace throng
