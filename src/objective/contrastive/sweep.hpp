// The walk over a rank's tiles: it brings the texts in, multiplies, and sends the texts' gradient home. What a loss
// does with a tile is left to the caller.
#pragma once

#include <array>
#include <functional>

#include "kernels/contrastive/pairs.hpp"
#include "objective/contrastive/tiling.hpp"
#include "objective/objective.hpp"

namespace throng {

/// Both walks are collective. The next block is gathered, and the last one's sums are scattered, while the present one
/// is multiplied. All sums are taken in a fixed order.
class ContrastiveSweep {
 public:
  struct Tile {
    Range images;    ///< among this rank's
    Range texts;     ///< in the padded batch
    Buffer cosines;  ///< [images, texts] fp32, with pairs and padding hidden
  };
  using Visit = std::function<void(const Tile&)>;

  /// What one allocates.
  static int64_t bytes(const ContrastiveTiling& tiling);

  /// The texts of `pairs`, and their sums, have tiling.padded_pairs() rows. The padding must be zeros.
  ContrastiveSweep(const ObjectiveSetup& setup, const ContrastiveTiling& tiling, const kernels::Pairs& pairs);

  /// Shows every tile to `read`, which must not change it.
  void survey(const Visit& read);

  /// Has `make_slopes` turn every tile into slopes, adds to the images' sums and sets the texts'. It walks the other
  /// way, so that if it `follows_survey` it finds its first block and its first tile ready.
  void differentiate(bool follows_survey, const Visit& make_slopes);

  /// Makes the device wait, and counts the time as communication.
  void wait(Ticket ticket);

 private:
  /// Two buffers take turns: one is in the products while the other is in a collective.
  static size_t turn(int64_t block) { return static_cast<size_t>(block % 2); }

  Ticket gather(int64_t block);
  Tile tile_at(int64_t block, int64_t index) const;
  void fill_tile(int64_t block, const Tile& tile);

  Collectives& ranks_;
  PhaseClock& clock_;
  ContrastiveTiling tiling_;
  kernels::Pairs pairs_;
  int64_t smallest_share_;
  Array is_padding_;            ///< [padded batch] uint8
  Array cosines_;               ///< [tile images, block texts] fp32
  std::array<Array, 2> texts_;  ///< [block texts, dimensions] fp32; the second is empty if there is one block
  std::array<Array, 2> sums_;   ///< the same: this rank's part of those texts' sums
};

}  // namespace throng
