#include "objective/contrastive/sweep.hpp"

#include <algorithm>

#include "core/activity.hpp"
#include "device/product.hpp"

namespace throng {
namespace {

int64_t turns(const ContrastiveTiling& tiling) { return std::min<int64_t>(2, tiling.blocks); }

std::vector<uint8_t> padding_of(const ContrastiveTiling& tiling, const Layout& layout) {
  std::vector<uint8_t> is_padding(tiling.padded_batch());
  for (int rank = 0; rank < tiling.ranks; ++rank) {
    const kernels::OwnColumns columns{rank * tiling.run, tiling.run, tiling.block_texts()};
    for (int64_t i = layout.samples(rank).size(); i < tiling.padded_pairs(); ++i) is_padding[columns[i]] = 1;
  }
  return is_padding;
}

}  // namespace

int64_t ContrastiveSweep::bytes(const ContrastiveTiling& tiling) {
  return tiling.padded_batch() +
         (tiling.tile_images + 2 * turns(tiling) * tiling.dimensions) * tiling.block_texts() * 4;
}

ContrastiveSweep::ContrastiveSweep(const ObjectiveSetup& setup, const ContrastiveTiling& tiling,
                                   const kernels::Pairs& pairs)
    : ranks_(setup.group),
      clock_(setup.clock),
      tiling_(tiling),
      pairs_(pairs),
      smallest_share_(setup.layout.samples(0).size()),  // a Partition's first part is never one of the larger
      is_padding_(to_device(setup.device, padding_of(tiling, setup.layout))),
      cosines_(setup.device, DType::kFloat32, tiling.tile_images, tiling.block_texts()) {
  for (int64_t block = 0; block < turns(tiling); ++block) {
    texts_.at(turn(block)) = Array(setup.device, DType::kFloat32, tiling.block_texts(), tiling.dimensions);
    sums_.at(turn(block)) = Array(setup.device, DType::kFloat32, tiling.block_texts(), tiling.dimensions);
  }
}

void ContrastiveSweep::survey(const Visit& read) {
  Ticket arriving = gather(0);
  for (int64_t block = 0; block < tiling_.blocks; ++block) {
    wait(arriving);
    if (block + 1 < tiling_.blocks) arriving = gather(block + 1);
    for (int64_t index = 0; index < tiling_.tiles_per_block(); ++index) {
      const Tile tile = tile_at(block, index);
      fill_tile(block, tile);
      read(tile);
    }
  }
}

void ContrastiveSweep::differentiate(bool follows_survey, const Visit& make_slopes) {
  const int64_t last_block = tiling_.blocks - 1;
  const int64_t last_tile = tiling_.tiles_per_block() - 1;
  Ticket arriving = follows_survey ? Ticket{} : gather(last_block);
  std::array<Ticket, 2> leaving;
  for (int64_t block = last_block; block >= 0; --block) {
    wait(arriving);
    wait(leaving.at(turn(block)));
    if (block > 0) arriving = gather(block - 1);
    const Buffer texts = texts_.at(turn(block));
    const Buffer text_sums = sums_.at(turn(block));
    fill(text_sums, 0);
    for (int64_t index = last_tile; index >= 0; --index) {
      const Tile tile = tile_at(block, index);
      const bool is_ready = follows_survey && block == last_block && index == last_tile;
      if (!is_ready) fill_tile(block, tile);
      make_slopes(tile);
      add_product(tile.cosines, texts, pairs_.image_sums.slice(tile.images));
      ranks_.progress();
      add_product(transposed(tile.cosines), pairs_.images.slice(tile.images), text_sums);
    }
    leaving.at(turn(block)) = ranks_.reduce_scatter(text_sums, pairs_.text_sums.slice(tiling_.run_in(block)));
  }
  for (const Ticket ticket : leaving) wait(ticket);
}

void ContrastiveSweep::wait(Ticket ticket) {
  if (ticket.id == Ticket{}.id) return;
  clock_.enter("communication");
  ranks_.wait(ticket);
  clock_.enter("head");
}

Ticket ContrastiveSweep::gather(int64_t block) {
  return ranks_.all_gather(pairs_.texts.slice(tiling_.run_in(block)), texts_.at(turn(block)));
}

ContrastiveSweep::Tile ContrastiveSweep::tile_at(int64_t block, int64_t index) const {
  const Range images = Chunks(tiling_.pairs, tiling_.tile_images)[index];
  return {images, tiling_.columns_of(block), cosines_.first(images.size())};
}

void ContrastiveSweep::fill_tile(int64_t block, const Tile& tile) {
  ranks_.progress();
  multiply(pairs_.images.slice(tile.images), transposed(texts_.at(turn(block))), tile.cosines);
  const Range run = tiling_.run_in(block);
  if (const Range own = run.intersect(tile.images); !own.empty()) {
    kernels::hide_pairs(own.begin - tile.images.begin, tiling_.own_columns()[own.begin] - tile.texts.begin, own.size(),
                        tile.cosines);
  }
  if (run.end > smallest_share_) kernels::hide_padding(is_padding_.slice(tile.texts), tile.cosines);
  ranks_.progress();
  beat();
}

}  // namespace throng
