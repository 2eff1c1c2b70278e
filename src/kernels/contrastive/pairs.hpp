// The work of a contrastive loss that is linear in the batch: what comes before its tiles, and what comes after them.
//
// A *pair* is an image with its own text, and a *negative* is an image with any other. A *slope* is the derivative of
// the summed loss by a logit, before the division by the batch.
#pragma once

#include "core/buffer.hpp"
#include "core/step_values.hpp"

namespace throng::kernels {

/// The places in `numbers`, [kNumbers] fp64, which the kernels read and the step reports. A logit is the scale times a
/// cosine, plus the bias.
enum ContrastiveNumber { kMeanLoss, kLogitScale, kLogitBias, kNumbers };

/// The columns of Pairs::terms.
enum PairTerm {
  kLossTerm,
  kLogScaleTerm,  ///< the derivative of the row's logits' losses by the scale's logarithm
  kBiasTerm,
  kPairSlope,
  kPairTerms
};

/// One rank's pairs.
struct Pairs {
  Buffer images;      ///< [pairs, dimensions] fp32 unit vectors
  Buffer texts;       ///< the same, and perhaps more rows, which are left alone
  Buffer image_sums;  ///< as `images`: for each, its negatives' texts times their slopes
  Buffer text_sums;   ///< as `texts`: for each, its negatives' images times their slopes
  Buffer norms;       ///< [pairs, 2] fp32: of the image's embedding and the text's
  Buffer cosines;     ///< [pairs] fp32
  Buffer terms;       ///< [pairs, kPairTerms] fp64
};

/// Sets the scale and the bias of `numbers` from [1] fp32 each. An empty `bias` is 0.
void read_scalars(Buffer log_scale, Buffer bias, Buffer numbers);

/// Sets the unit vectors, norms and cosines from `embeddings`, [pairs, 2 x dimensions] fp32, and zeroes the terms and
/// the images' sums. As in F.normalize, a norm counts as at least 1e-12.
void begin_pairs(Buffer embeddings, const Pairs& pairs);

/// Adds each pair's own slope to its sums, and takes those back through the normalisation into `gradients`, which is
/// shaped as the embeddings. They are divided by `divisor` and multiplied by the loss scale. Sets kLogScaleTerm.
void finish_pairs(const Pairs& pairs, Buffer numbers, const StepValues* step, double divisor, Buffer gradients);

/// The rows of sum_terms()'s scratch memory.
constexpr int64_t kTermParts = 256;

/// Sums the terms in a fixed order, through `parts`, [kTermParts, kPairTerms] fp64. Sets this rank's part of kMeanLoss,
/// and adds its parts to the two gradients, [1] fp32 each or empty.
void sum_terms(Buffer terms, Buffer parts, const StepValues* step, double divisor, Buffer numbers,
               Buffer log_scale_gradient, Buffer bias_gradient);

/// `value` is [1] fp32. A NaN stays one.
void clamp_scalar(Buffer value, float low, float high);

}  // namespace throng::kernels
