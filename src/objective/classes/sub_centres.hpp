// What the head does besides where a class has several centres (head.sub_centres). A class's cosine is the highest of
// its centres', and that centre, the winner, takes the class's place in the softmax and gets its gradient.
//
// The products have a column for each centre, and the softmax between them one for each class. So a kept tile grows
// only by a byte for each winner.
#pragma once

#include "device/array.hpp"
#include "kernels/head/centres.hpp"
#include "objective/classes/head_shape.hpp"

namespace throng {

/// `rows` are some of a step's samples. Every call only queues kernels.
class SubCentres {
 public:
  SubCentres(const HeadShape& shape, const Device& device);

  /// Lists the centres of `class_rows`, which are the first tiles of the list of classes.
  void list(Buffer class_rows) const;
  /// [most_slots x sub_centres] int32: that list, as rows of the stored centres.
  Buffer centre_rows() const { return centre_rows_; }
  /// Of the tile that is held in the place `held`.
  Buffer winners(int64_t held, Range rows) const { return winners_.slice(rows.shifted(held * shape_.rows())); }

  /// Finds the winner of each sample's own class, in fp32, and returns its row, or -1 where `class_rows` has that.
  Buffer choose_targets(const kernels::Centres& centres, Range rows, Buffer class_rows, Buffer embeddings) const;

  /// Room for the cosines of `rows` with all of a tile's centres, until the next spread().
  Buffer cosines(Range rows) const;
  /// From those cosines to each class's highest, and its winner. `targets` are as kernels::Samples has them.
  void pool(Range rows, Range slots, Buffer targets, Buffer highest, Buffer winners) const;
  /// From a value for each class to one for each centre, which is 0 for all but the winner. The result lasts until the
  /// next call. One row of `values` serves all samples.
  Buffer spread(Buffer values, Buffer winners) const;

 private:
  HeadShape shape_;
  Array centre_rows_;
  Array target_rows_;  ///< [rows] int32: from choose_targets()
  Array winners_;      ///< [tiles held x rows, tile] uint8
  Array spread_;       ///< [rows, tile_centres] compute
  Array cosines_;      ///< [product_rows, tile_centres] product; empty where spread_ serves
};

}  // namespace throng
