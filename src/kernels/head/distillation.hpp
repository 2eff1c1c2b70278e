// Kernels for learning from a teacher's embeddings. All matrices are fp32 unless stated.
#pragma once

#include "core/buffer.hpp"
#include "core/step_values.hpp"

namespace throng::kernels {

/// Scales each row to unit length, in place. A row of zeros stays so.
void normalise_rows(Buffer rows);

/// Some samples under the feature loss, which is 2 - 2 x (unit embedding . target) for each.
struct FeatureLoss {
  Buffer embeddings;  ///< [samples, dimensions]: the student's
  Buffer targets;     ///< the same shape
  Buffer units;       ///< the same shape; receives the embeddings at unit length
  Buffer losses;      ///< [samples]; receives each one's loss
};

/// Adds to `gradient`, [samples, dimensions], that of the losses' sum by the embeddings, times `factor` and the step's
/// loss scale. `step` is on the device.
void add_feature_gradient(const FeatureLoss& samples, float factor, const StepValues* step, Buffer gradient);

/// values += rate x the step's learning rate x direction
void move_along(Buffer values, Buffer direction, double rate, const StepValues* step);

/// One step of the Newton-Schulz iteration, which takes a matrix M towards the nearest orthonormal one: M = 1.5 M - 0.5
/// x `cubed`, where that is M M^T M.
void newton_schulz_step(Buffer values, Buffer cubed);

/// Each row of `joined` gets a row of `left`, and then one of `right`, which is as wide.
void join_columns(Buffer left, Buffer right, Buffer joined);

/// AdaDistill's centre for each sample. A row of `joined` holds the student's embedding f and then the teacher's t, and
/// `embeddings` receives f. The sample's row w of `centres`, at unit length or zero, becomes a w + (1 - a) t with a
/// unit t, and is scaled to unit length. a = cos(f, t) x cos(w, t), where the second factor and the product are clipped
/// to [1e-6, 1]. A sample whose entry in `rows`, int32, is negative keeps its w.
void move_towards_teacher(Buffer joined, Buffer rows, Buffer embeddings, Buffer centres);

/// Sets rows of `weights`, fp32 or bf16, to means of rows of `values`. `chains` is [values.rows, 2] int32. Its first
/// column has the row of `weights` for the first value of a mean, and otherwise -1. Its second has the next value of
/// the same mean, or -1.
void store_means(Buffer values, Buffer chains, Buffer weights);

}  // namespace throng::kernels
