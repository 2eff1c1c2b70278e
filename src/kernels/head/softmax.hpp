// The softmax over classes that are spread over ranks and met a tile at a time. A row is a sample. The column of its
// own class, the target, is left out of the tiles' sums and handled apart, in fp32.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"
#include "core/step_values.hpp"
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

/// Some of these change from step to step, so the kernels read them from the device's memory.
struct Softmax {
  MarginRule margin;
  bool normalised = true;
  float scale = 1;
  float filter = 0;     ///< another class's cosine above this counts as 0; 0 for no filter
  float smoothing = 0;  ///< the share of the label that is spread
  float smoothing_per_class = 0;
  int64_t slots_used = 0;  ///< the first so many slots hold a class
};

/// The arrays of some samples. `width` is that of a centre.
struct Samples {
  Buffer targets;           ///< [rows] int32: a slot, kTargetElsewhere or kNoSample
  Buffer partials;          ///< [rows, kPartialColumns] fp32
  Buffer totals;            ///< [rows, kTotalColumns] fp32
  Buffer unit_embeddings;   ///< [rows, width] fp32: at unit length, or for a plain softmax followed by a 1 for the bias
  Buffer target_centres;    ///< [rows, width] fp32; zeros unless the class is this rank's
  Buffer weighted_centres;  ///< [rows, width] fp32: the sum of exp(logit - running maximum) x centre so far
};

/// Fills `unit_embeddings`, and their copy in the products' type, from raw `embeddings`. It also scores the targets and
/// clears the sums. `centre_sum`, [1, width] fp32, is the sum of this rank's sampled centres, or zeros without label
/// smoothing.
void begin_softmax(const Softmax* softmax, const Samples& samples, Buffer embeddings, Buffer centre_sum,
                   Buffer narrow_embeddings);

/// exponentials = exp(logit - running maximum), with the maximum raised first and noted in `maxima`. `slots` are the
/// tile's columns. Those without a class, the target and what the filter takes become 0; `filters` says whether there
/// is a filter. It overwrites `cosines`, and may work in place. Both are [rows, tile].
void exponentiate_tile(const Softmax* softmax, bool filters, const Samples& samples, Range slots, Buffer cosines,
                       Buffer exponentials, Buffer maxima);

/// sums = sums x partials[kRescale] + product. With empty `partials` the factor is 1.
void accumulate(Buffer partials, Buffer product, Buffer sums);

// The ranks join their parts of a softmax in two all-reduces, so a rank's traffic does not grow with their number:
// local_largest_logits(), a maximum over the ranks, local_sums(), a sum over the ranks, and finish_softmax().

/// `largest`, [rows] fp32, gets each sample's largest logit on this rank.
void local_largest_logits(const Samples& samples, Buffer largest);

/// `summed`, [rows, kSummedColumns] fp32, gets this rank's terms. `largest` is the maximum over all ranks.
void local_sums(const Samples& samples, Buffer largest, Buffer summed);

/// Works out the totals from all ranks' `largest` and `summed`. `gradient`, [rows, dimensions] fp32, gets this rank's
/// share of the loss's gradient by the raw embeddings, times the step's loss scale and divided by `batch`.
/// `centre_sum` is begin_softmax()'s, or has a row for each sample where each meets other centres.
void finish_softmax(const Softmax* softmax, const Samples& samples, Buffer largest, Buffer summed, Buffer centre_sum,
                    const StepValues* step, int64_t batch, Buffer gradient);

/// Turns a tile of exponentials, in place, into the loss's gradient by the cosines, times `boost` / softmax.scale.
void weigh_tile(const Softmax* softmax, const Samples& samples, Range slots, Buffer maxima, float boost, Buffer tile);

/// Adds to each count (fp32) the other classes of a tile that reach the target's cosine. `target_scores` are partials.
void count_better(Buffer targets, Buffer target_scores, Range slots, Buffer cosines, Buffer counts);

}  // namespace throng::kernels
