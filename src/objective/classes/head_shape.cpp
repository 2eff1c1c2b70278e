#include "objective/classes/head_shape.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"

namespace throng {
namespace {

constexpr int64_t kTileAlignment = 32;
constexpr int64_t kBiasColumns = 8;
constexpr int64_t kSpareLabels = 16;

/// In centres. A CPU wants a tile to stay in its cache, and a GPU wants few launches.
int64_t suitable_tile(Space space, int64_t rows) {
  return space == Space::kHost ? 2048 : std::clamp<int64_t>((int64_t{1} << 25) / rows, 2048, 32768);
}

/// The aligned tile that covers `slots` with the least padding, in `least_tiles` or on a CPU up to an eighth more.
int64_t tightest_tile(int64_t slots, int64_t least_tiles, Space space) {
  const int64_t most_tiles = least_tiles + (space == Space::kHost ? least_tiles / 8 : 0);
  const auto tile_of = [&](int64_t tiles) { return ceil_div(slots, tiles * kTileAlignment) * kTileAlignment; };
  int64_t best = least_tiles;
  for (int64_t tiles = least_tiles; tiles <= most_tiles; ++tiles) {
    if (tiles * tile_of(tiles) < best * tile_of(best)) best = tiles;
  }
  return tile_of(best);
}

/// The step's picks that fall in a part, and `labels` more. The runs at the part's two ends may reach beyond it.
int64_t sampled_classes(const HeadShape& shape, int64_t labels) {
  return std::min(shape.mine.size(), shape.mine.size() * shape.picks / shape.classes + 2 + labels);
}

/// What SubCentres holds, and the sums for label smoothing.
int64_t sub_centre_bytes(const HeadShape& shape) {
  if (shape.sub_centres == 1) return 0;
  const int64_t winners = shape.tiles_held() * shape.rows() * shape.tile;
  const int64_t spread = shape.rows() * shape.tile_centres() * size_of(shape.compute);
  const int64_t cosines = shape.product == shape.compute ? 0 : shape.product_rows() * shape.tile_centres();
  const int64_t lists = shape.most_slots() * shape.sub_centres + shape.rows();
  const int64_t sums = shape.sums_winners ? shape.round_rows * shape.width : 0;
  return winners + spread + cosines * size_of(shape.product) + (lists + sums) * 4;
}

}  // namespace

HeadShape::HeadShape(const Deck& deck, const HeadPlace& place)
    : HeadPlace(place),
      mine(Partition(classes, ranks)[rank]),
      picks(static_cast<int64_t>(deck.head.sample_rate * static_cast<double>(classes))),
      dimensions(deck.backbone.embedding),
      width(dimensions + (deck.head.margin == Margin::kSoftmax ? kBiasColumns : 0)),
      sub_centres(deck.head.sub_centres),
      compute(compute_type(deck.train.precision)),
      product(space == Space::kCuda ? DType::kFloat32 : compute),
      state(deck.head.state == HeadState::kBFloat16 ? DType::kBFloat16 : DType::kFloat32),
      moments(keeps_adam_moments(deck.optimizer.kind) ? 2 : 1),
      is_taught(deck.distil.loss == DistilLoss::kAdaDistill),
      sums_winners(sub_centres > 1 && deck.head.smoothing > 0) {
  constexpr int64_t kMostRows = std::numeric_limits<int32_t>::max();
  const int64_t most_classes = Partition(classes, ranks).largest();
  if (sub_centres > 1 && most_classes > kMostRows / sub_centres) {
    throw InputError(
        "a rank would hold {} classes of {} centres, and can number {} centres. Use more ranks, or lower "
        "head.sub_centres.",
        most_classes, sub_centres, kMostRows);
  }
  if (is_taught) moments = 0;
  keeps_tiles = !is_taught && !deck.head.recompute && size_of(compute) == 2;
  // Room for twice a part's even share of the batch's labels, and some more for the chance in a small share.
  const int64_t labels = std::min(deck.train.batch, 2 * ceil_div(deck.train.batch, ranks) + kSpareLabels);
  const int64_t usual = sampled_classes(*this, labels);
  tiles = ceil_div(usual, deck.head.tile > 0 ? deck.head.tile : suitable_tile(space, product_rows()) / sub_centres);
  tile = tiles == 0 ? 0 : tightest_tile(usual, tiles, space);
  if (tiles > 0) tiles = ceil_div(usual, tile);
}

int64_t HeadShape::most_slots() const {
  return tiles == 0 ? 0 : std::max(tiles, ceil_div(sampled_classes(*this, rows()), tile)) * tile;
}

int64_t HeadShape::state_bytes() const { return centre_rows().size() * (width * size_of(state) * (1 + moments) + 4); }

int64_t HeadShape::work_bytes() const {
  const int64_t held = tiles_held() * ((tile_centres() * width + tile * rows()) * size_of(compute) + rows() * 4);
  const int64_t products = (tile_centres() + round_rows) * width + (product == compute ? 0 : product_rows() * tile);
  const int64_t embeddings = (rows() * size_of(compute) + 3 * round_rows * 4) * width;
  const int64_t scalars = (most_slots() + rows() * 16 + round_rows * 5) * 4;
  return held + products * size_of(product) + embeddings + scalars + sub_centre_bytes(*this);
}

HeadShape head_shape(const Deck& deck, const Layout& layout, int64_t classes, int rank, Space space) {
  return {deck,
          {classes, std::max(0, rank - layout.first_head_rank()), layout.head_ranks(), layout.round_rows(),
           layout.rounds(), space}};
}

}  // namespace throng
