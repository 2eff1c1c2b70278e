#include "objective/contrastive/clip_loss.hpp"

#include "plan/traffic.hpp"

namespace throng {
namespace {

int64_t band_rows(const ContrastiveTiling& tiling) { return 2 * ceil_div(tiling.tile_images, kernels::kBandRows); }

/// One row of a matrix, as a vector.
Buffer row_of(const Buffer& matrix, int64_t row) { return matrix.slice({row, row + 1}).reshaped(matrix.columns, 1); }

}  // namespace

int64_t ClipLoss::bytes(const ContrastiveTiling& tiling) {
  return (3 * tiling.pairs + 5 * tiling.padded_batch() + band_rows(tiling) * tiling.block_texts()) * 4;
}

int64_t ClipLoss::sent_bytes(const ContrastiveTiling& tiling) {
  return 3 * sent_in_all_reduce(tiling.padded_batch() * 4, tiling.ranks);  // the columns' pairs, peaks and others
}

ClipLoss::ClipLoss(const ObjectiveSetup& setup, const ContrastiveTiling& tiling, const kernels::Pairs& pairs,
                   Buffer numbers)
    : ranks_(setup.group),
      own_(tiling.own_columns()),
      terms_(pairs.terms),
      numbers_(numbers),
      of_rows_(setup.device, DType::kFloat32, 3, tiling.pairs),
      of_columns_(setup.device, DType::kFloat32, 4, tiling.padded_batch()),
      own_peaks_(setup.device, DType::kFloat32, tiling.padded_batch()),
      bands_(setup.device, DType::kFloat32, band_rows(tiling), tiling.block_texts()),
      rows_{pairs.cosines, row_of(of_rows_, 0), row_of(of_rows_, 1), row_of(of_rows_, 2)},
      columns_{row_of(of_columns_, 0), row_of(of_columns_, 1), row_of(of_columns_, 2), row_of(of_columns_, 3)} {}

void ClipLoss::score(ContrastiveSweep& sweep) {
  open_softmaxes(sweep);
  sweep.survey([&](const ContrastiveSweep::Tile& tile) {
    kernels::add_to_rows(tile.cosines, numbers_, rows_.slice(tile.images));
    kernels::add_to_columns(tile.cosines, numbers_, bands_, columns_.slice(tile.texts));
  });
  join_columns(sweep);
  kernels::close_softmaxes(numbers_, rows_);
  kernels::close_softmaxes(numbers_, columns_);
  kernels::softmax_pair_terms(numbers_, rows_, columns_, own_, terms_);
  sweep.differentiate(/*follows_survey=*/true, [&](const ContrastiveSweep::Tile& tile) {
    kernels::softmax_slopes(numbers_, rows_.slice(tile.images), columns_.slice(tile.texts), tile.cosines);
  });
}

// Each pair's cosine is summed with the other ranks' zeros, which hands it to all of them unchanged.
void ClipLoss::open_softmaxes(ContrastiveSweep& sweep) {
  fill(columns_.pairs, 0);
  kernels::place_pair_cosines(rows_.pairs, own_, columns_.pairs);
  sweep.wait(ranks_.all_reduce(columns_.pairs, Reduction::kSum));
  for (const kernels::Softmaxes& softmaxes : {rows_, columns_}) {
    copy(softmaxes.pairs, softmaxes.peaks);
    fill(softmaxes.others, 0);
  }
}

// A row has met all texts by now, but a column only this rank's images.
void ClipLoss::join_columns(ContrastiveSweep& sweep) {
  copy(columns_.peaks, own_peaks_);
  sweep.wait(ranks_.all_reduce(columns_.peaks, Reduction::kMax));
  kernels::follow_peaks(own_peaks_, numbers_, columns_);
  sweep.wait(ranks_.all_reduce(columns_.others, Reduction::kSum));
}

}  // namespace throng
