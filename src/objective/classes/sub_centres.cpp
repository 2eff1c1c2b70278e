#include "objective/classes/sub_centres.hpp"

#include "kernels/head/sub_centres.hpp"

namespace throng {

SubCentres::SubCentres(const HeadShape& shape, const Device& device)
    : shape_(shape),
      centre_rows_(device, DType::kInt32, shape.most_slots() * shape.sub_centres),
      target_rows_(device, DType::kInt32, shape.rows()),
      winners_(device, DType::kUInt8, shape.tiles_held() * shape.rows(), shape.tile),
      spread_(device, shape.compute, shape.rows(), shape.tile_centres()),
      cosines_(device, shape.product, shape.product == shape.compute ? 0 : shape.product_rows(), shape.tile_centres()) {
}

void SubCentres::list(Buffer class_rows) const {
  kernels::list_sub_centres(class_rows, shape_.tile, shape_.sub_centres,
                            centre_rows_.first(class_rows.rows * shape_.sub_centres));
}

Buffer SubCentres::choose_targets(const kernels::Centres& centres, Range rows, Buffer class_rows,
                                  Buffer embeddings) const {
  kernels::nearest_sub_centres(centres, shape_.sub_centres, class_rows, embeddings, target_rows_.slice(rows));
  return target_rows_.slice(rows);
}

Buffer SubCentres::cosines(Range rows) const { return (cosines_.rows > 0 ? cosines_ : spread_).first(rows.size()); }

void SubCentres::pool(Range rows, Range slots, Buffer targets, Buffer highest, Buffer winners) const {
  kernels::pool_sub_centres(cosines(rows), {slots, targets, target_rows_.slice(rows)}, highest, winners);
}

Buffer SubCentres::spread(Buffer values, Buffer winners) const {
  kernels::spread_to_winners(values, winners, spread_.first(winners.rows));
  return spread_.first(winners.rows);
}

}  // namespace throng
