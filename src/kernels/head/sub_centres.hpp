// Several centres for each class, of which the nearest to a sample counts. The softmax's kernels see one column for
// each class. These take a tile from a column for each centre to one for each class, and back.
//
// A tile of T classes lists every class's first centre, then every second one, and so on: centre k of its class j has
// the place k x T + j. So the loops below run along consecutive columns.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"
#include "kernels/head/softmax.hpp"

namespace throng::kernels {

/// `class_rows`, int32, is whole tiles of `tile` classes. `rows` is `sub_centres` times as long, and gets their
/// centres' rows tile by tile, or -1 for a class of -1.
void list_sub_centres(Buffer class_rows, int64_t tile, int64_t sub_centres, Buffer rows);

/// The classes of a tile's columns, and which centre each sample's own class has been given.
struct TileTargets {
  Range slots;
  Buffer targets;      ///< [rows] int32: as Samples::targets
  Buffer centre_rows;  ///< [rows] int32: from nearest_sub_centres()
};

/// From `cosines`, [rows, sub_centres x tile], `highest` gets each class's highest, and `winners` (uint8) which centre
/// has it: the first of equal ones. Both are [rows, tile]. A sample's own class keeps the winner that it has been given
/// in fp32, whatever rounding has made of these cosines.
void pool_sub_centres(Buffer cosines, const TileTargets& targets, Buffer highest, Buffer winners);

/// `spread`, [rows, sub_centres x tile], gets each of `values` in its winner's column, and zeros elsewhere. `values`
/// has the type of `spread`, and is [rows, tile], or [1, tile] to serve all rows.
void spread_to_winners(Buffer values, Buffer winners, Buffer spread);

/// For label smoothing, after a begin_softmax() with a `centre_sum` of zeros: adds the logits of the centres that are
/// summed in `winner_sums`, [rows, width] fp32, to the samples' kLogitSum.
void add_winners_logits(const Softmax* softmax, const Samples& samples, Buffer winner_sums);

}  // namespace throng::kernels
