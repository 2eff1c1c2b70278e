// AdaDistill's centres, which follow a teacher's embeddings and take no optimiser step.
//
// Each sample is scored against its class's centre as that sample alone would move it, and against all other centres as
// they stood before the step. Once the step counts, a class's centre becomes the mean of its samples' moved ones. So no
// sample depends on another of its batch, and the order of ranks, waves and rounds changes nothing.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/array.hpp"
#include "objective/classes/head_shape.hpp"

namespace throng {

class TaughtCentres {
 public:
  TaughtCentres(const HeadShape& shape, const Device& device);

  /// `labels` has one entry for each of the head's rows.
  void begin_step(std::span<const int64_t> labels);
  /// For the round of `rows`. `joined` has each sample's embedding and then the teacher's, and `target_rows` and
  /// `target_centres` its class's row and unit centre, if this rank has them. Moves those centres, and returns the
  /// student's embeddings alone.
  Buffer move(Range rows, Buffer joined, Buffer target_rows, Buffer target_centres);
  /// Writes the centres of the step's classes to `weights`, [this rank's classes, width].
  void store(Buffer weights) const;

  static int64_t work_bytes(const HeadShape& shape);

 private:
  Range mine_;
  Array embeddings_;               ///< [round_rows, dimensions] fp32
  Array moved_;                    ///< [rows, dimensions] fp32: each sample's moved centre
  Array chains_;                   ///< [rows, 2] int32: links the samples of a class, for kernels::store_means()
  Array staged_chains_;            ///< the same, on the host
  std::vector<int32_t> by_class_;  ///< the rows whose class is this rank's, sorted by class
};

}  // namespace throng
