// The classes that a step draws: one from each of n runs of the class ids, which are rotated by a hash of the step. A
// pick is a function of its run alone, so any division of the classes among ranks draws the same ones.
#pragma once

#include <cstdint>

#include "core/buffer.hpp"
#include "core/random.hpp"

namespace throng::kernels {

/// The picks that fall among one rank's classes, in rising order. A "row" counts from that rank's first class.
class ClassPicks {
 public:
  ClassPicks(int64_t classes, int64_t picks, Range mine, Random random);

  THRONG_PORTABLE int64_t count() const { return runs_.size(); }
  THRONG_PORTABLE int64_t row(int64_t slot) const { return position(runs_.begin + slot) - start_; }
  /// The slot of one of this rank's rows, or -1 if it was not picked.
  int64_t slot(int64_t row) const;
  /// Whether any rank has picked a class.
  bool has_picked(int64_t class_id) const;

 private:
  /// A position is a class id less the rotation. Positions and runs go on into a second lap, so that a rank's never
  /// wrap.
  THRONG_PORTABLE int64_t position(int64_t run) const {
    const int64_t within = run % division_.parts();
    const Range ids = division_[within];
    return run / division_.parts() * division_.total() + ids.begin + random_.below(within, ids.size());
  }
  int64_t first_run_from(int64_t from) const;

  Partition division_;
  Random random_;
  int64_t rotation_;
  int64_t start_;
  Range runs_;
};

/// Fills `rows` (int32) with the picks, then the first `extra_count` of `extras`, then -1.
void list_sampled_rows(const ClassPicks& picks, Buffer extras, int64_t extra_count, Buffer rows);

/// Fills `rows` with those of `range`, then -1.
void list_rows(Range range, Buffer rows);

}  // namespace throng::kernels
