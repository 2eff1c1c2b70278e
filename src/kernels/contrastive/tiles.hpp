// What CLIP's and SigLIP's losses do with a tile: [images, texts] fp32 cosines, which they turn into slopes in place.
//
// A tile counts negatives alone. Each pair's own logit is worked apart and in fp64, so a loss keeps its precision where
// that logit is all but the whole of a softmax. `numbers` and `terms` are as in pairs.hpp.
#pragma once

#include "core/buffer.hpp"

namespace throng::kernels {

/// Takes the diagonal that starts at (row, column) out of the loss, for `count` places.
void hide_pairs(int64_t row, int64_t column, int64_t count, Buffer tile);
/// Takes out the columns at which `is_padding`, [texts] uint8, is not 0.
void hide_padding(Buffer is_padding, Buffer tile);

// ---- CLIP

/// The softmaxes of some images over all texts, or of some texts over all images. Each is [softmaxes] fp32. A softmax
/// is taken about its own highest cosine, so none underflows at any scale.
struct Softmaxes {
  Buffer pairs;    ///< the pair's own cosine
  Buffer peaks;    ///< the highest cosine so far. It starts as the pair's
  Buffer others;   ///< the sum so far, over negatives, of exp(scale x (cosine - peak)). It starts as 0
  Buffer weights;  ///< in the end, what makes such an exponential a probability

  Softmaxes slice(Range range) const {
    return {pairs.slice(range), peaks.slice(range), others.slice(range), weights.slice(range)};
  }
};

/// Where a rank's texts lie among all: in runs of `length`, of which one starts at `first` and every `stride` after it.
struct OwnColumns {
  int64_t first;
  int64_t length;
  int64_t stride;

  THRONG_PORTABLE int64_t operator[](int64_t pair) const { return first + pair / length * stride + pair % length; }
};

/// Writes a rank's `cosines`, [pairs] fp32, to their places in `all`.
void place_pair_cosines(Buffer cosines, OwnColumns own, Buffer all);

/// A band is the rows of a tile whose columns one team sums.
constexpr int64_t kBandRows = 64;

/// Adds a tile to the softmaxes of its rows, and to those of its columns. `bands` is scratch memory: two floats for
/// each column of each band.
void add_to_rows(Buffer tile, Buffer numbers, const Softmaxes& rows);
void add_to_columns(Buffer tile, Buffer numbers, Buffer bands, const Softmaxes& columns);

/// The peaks have risen from `old_peaks`, so `others` must follow them.
void follow_peaks(Buffer old_peaks, Buffer numbers, const Softmaxes& softmaxes);

/// Sets the weights, once all negatives have been added.
void close_softmaxes(Buffer numbers, const Softmaxes& softmaxes);

/// Sets the loss and the slope of each of a rank's pairs, as the sums of those of its two softmaxes.
void softmax_pair_terms(Buffer numbers, const Softmaxes& rows, const Softmaxes& columns, OwnColumns own, Buffer terms);

/// A negative's slope is its probability in its row plus that in its column.
void softmax_slopes(Buffer numbers, const Softmaxes& rows, const Softmaxes& columns, Buffer tile);

// ---- SigLIP

/// A negative's slope is the sigmoid of its logit. Adds the losses and the slopes to the terms of the tile's rows.
void sigmoid_slopes(Buffer numbers, Buffer terms, Buffer tile);

/// Adds the same for the pairs themselves, from their `cosines`, [pairs] fp32, and sets their slopes.
void sigmoid_pair_terms(Buffer numbers, Buffer cosines, Buffer terms);

}  // namespace throng::kernels
