#include "objective/contrastive/tiling.hpp"

#include <algorithm>

namespace throng {
namespace {

/// A CPU's tile fits a last-level cache; in a smaller one, BLAS spends more of its time packing the factors. A GPU
/// wants few launches.
constexpr TileLimits kOnCpu{.images = 2048, .texts = 2048};
constexpr TileLimits kOnGpu{.images = 4096, .texts = 8192};

/// The size of the fewest equal parts of at most `limit` that cover `total`.
int64_t even_part(int64_t total, int64_t limit) { return ceil_div(total, ceil_div(total, limit)); }

}  // namespace

ContrastiveTiling::ContrastiveTiling(const Deck& deck, const Layout& layout, int rank, Space space, TileLimits limits)
    : rank(rank), ranks(layout.ranks()), dimensions(deck.backbone.embedding), pairs(layout.samples(rank).size()) {
  const TileLimits usual = space == Space::kHost ? kOnCpu : kOnGpu;
  const int64_t largest_share = layout.most_micro_batches() * layout.micro_batch();
  run = even_part(largest_share, std::max<int64_t>(1, (limits.texts > 0 ? limits.texts : usual.texts) / ranks));
  blocks = ceil_div(largest_share, run);
  tile_images = even_part(pairs, limits.images > 0 ? limits.images : usual.images);
}

}  // namespace throng
