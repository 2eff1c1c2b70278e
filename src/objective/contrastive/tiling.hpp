// How a rank cuts the scores of its images against all texts into tiles. It follows from the deck and the layout alone.
#pragma once

#include "core/buffer.hpp"
#include "kernels/contrastive/tiles.hpp"
#include "plan/layout.hpp"

namespace throng {

/// The most that a tile may hold. 0 means what suits the device.
struct TileLimits {
  int64_t images = 0;
  int64_t texts = 0;  ///< a tile has at least one of each rank's, though
};

/// All ranks see the texts in the same *blocks*. A block has a *run* of consecutive texts from each rank, in the order
/// of the ranks. Where a rank's share has ended, its runs are filled with *padding*, which the loss leaves out. A tile
/// is some of one rank's images against one block.
struct ContrastiveTiling {
  ContrastiveTiling(const Deck& deck, const Layout& layout, int rank, Space space, TileLimits limits);

  int64_t block_texts() const { return run * ranks; }
  /// A rank's texts and all ranks', with their padding.
  int64_t padded_pairs() const { return blocks * run; }
  int64_t padded_batch() const { return blocks * block_texts(); }
  int64_t tiles_per_block() const { return ceil_div(pairs, tile_images); }

  /// Which of a rank's own texts are in a block.
  Range run_in(int64_t block) const { return Range{0, run}.shifted(block * run); }
  /// Where a block, and this rank's texts, lie in the padded batch.
  Range columns_of(int64_t block) const { return Range{0, block_texts()}.shifted(block * block_texts()); }
  kernels::OwnColumns own_columns() const { return {rank * run, run, block_texts()}; }

  int rank;
  int ranks;
  int64_t dimensions;
  int64_t pairs;  ///< this rank's share of the batch
  int64_t blocks;
  int64_t run;
  int64_t tile_images;
};

}  // namespace throng
