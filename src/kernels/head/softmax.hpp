// The softmax over classes that are spread over ranks and met a tile at a time. A row is a sample. The column of its
// own class, the target, is left out of the tiles' sums and handled apart, in fp32.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"
#include "kernels/head/margin.hpp"

namespace throng::kernels {

/// A sample's target is a slot in this rank's list of sampled classes, or one of these.
constexpr int32_t kTargetElsewhere = -1;
constexpr int32_t kNoSample = -2;

/// The columns of what one rank knows about a sample. Those of the target are 0 unless the class is this rank's.
enum Partial {
  kRunningMax,  ///< of the other classes' logits
  kRunningSum,  ///< of exp(logit - running maximum)
  kRescale,     ///< what the last tile multiplied the earlier sums by
  kLogitSum,    ///< for label smoothing
  kTargetLogit,
  kTargetCosine,
  kTargetSlope,
  kNorm,
  kPartialColumns
};

/// The columns that the ranks add up for a sample, once they have agreed on its largest logit.
enum Summed {
  kOthersSum,  ///< of exp(logit - largest logit) over the classes other than the target
  kSummedLogits,
  kSummedTargetLogit,
  kSummedTargetCosine,
  kSummedColumns
};

/// The columns of what all ranks together know about a sample.
enum Total { kLogPartition, kTargetCoefficient, kLoss, kCosine, kEmbeddingNorm, kTotalColumns };

struct Softmax {
  MarginRule margin;
  bool normalised = true;
  float scale = 1;
  float filter = 0;     ///< another class's cosine above this counts as 0; 0 for no filter
  float smoothing = 0;  ///< the share of the label that is spread
  float smoothing_per_class = 0;
};

/// Some samples' arrays, a row each.
struct Samples {
  Buffer targets;         ///< int32
  Buffer partials;        ///< fp32, kPartialColumns
  Buffer totals;          ///< fp32, kTotalColumns
  Buffer units;           ///< fp32: the embeddings as they enter the products
  Buffer target_centres;  ///< fp32; zeros unless the class is this rank's
  Buffer weighted;        ///< fp32: the sum of exp(logit - running maximum) x centre over the tiles so far
};

/// Fills `units` and its copy `compact` from raw embeddings (at unit length, or followed by a 1 for the bias), scores
/// the targets, and clears the sums. `centre_sum` is the sum of this rank's sampled centres, or zeros without
/// smoothing.
void begin_softmax(const Softmax& softmax, const Samples& samples, Buffer embeddings, Buffer centre_sum,
                   Buffer compact);

/// exponentials = exp(logit - running maximum), with the maximum raised first and noted in `maxima`. `slots` are the
/// tile's columns that hold a class; the rest, the target and what the filter takes become 0. It spoils `cosines`, and
/// may work in place.
void exponentiate_tile(const Softmax& softmax, const Samples& samples, Range slots, Buffer cosines, Buffer exponentials,
                       Buffer maxima);

/// sums = sums x partials[kRescale] + product. With empty `partials` the factor is 1.
void accumulate(Buffer partials, Buffer product, Buffer sums);

// The ranks join their parts of a softmax in two all-reduces, so a rank's traffic does not grow with their number:
// offer_largest_logits(), a maximum over the ranks, offer_sums(), a sum over the ranks, and finish_softmax().

/// `largest`, [rows] fp32, gets each sample's largest logit on this rank.
void offer_largest_logits(const Samples& samples, Buffer largest);

/// `summed`, [rows, kSummedColumns] fp32, gets this rank's terms. `largest` is the maximum over all ranks.
void offer_sums(const Samples& samples, Buffer largest, Buffer summed);

/// Works out the totals from all ranks' `largest` and `summed`. `gradient` gets this rank's share of the loss's
/// gradient by the raw embeddings, times `factor`.
void finish_softmax(const Softmax& softmax, const Samples& samples, Buffer largest, Buffer summed, Buffer centre_sum,
                    float factor, Buffer gradient);

/// Turns a tile of exponentials into `boost` x d loss / d cosine / scale, in place.
void weigh_tile(const Softmax& softmax, const Samples& samples, Range slots, Buffer maxima, float boost, Buffer tile);

/// Adds to each count (fp32) the other classes of a tile that reach the target's cosine. `target_scores` are partials.
void count_better(Buffer targets, Buffer target_scores, Range slots, Buffer cosines, Buffer counts);

}  // namespace throng::kernels
