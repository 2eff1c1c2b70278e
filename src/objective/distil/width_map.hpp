// Carries a teacher's embeddings to the width of a student that has another.
//
// The map is a matrix whose rows or columns, whichever are fewer, are orthonormal. A free matrix would let the student
// stretch its space in any way that the matrix undoes, and the student's own cosines would then mean little. This one
// only turns, so the loss is 2 - 2 cos in the wider of the two spaces, with the narrower one laid into it unstretched.
// For a narrower student it learns which of the teacher's directions to keep.
#pragma once

#include "comm/collectives.hpp"
#include "config/deck.hpp"
#include "device/step_inputs.hpp"
#include "plan/memory_plan.hpp"

namespace throng {

/// Every backbone rank has an equal copy. No call but the constructor waits for the device.
class WidthMap {
 public:
  /// It starts at random, from the seed.
  WidthMap(const Deck& deck, int64_t teacher_dimensions, const Device& device);

  /// `targets`, [samples, student's width], gets the map of `teacher`, [samples, teacher's width].
  void apply(Buffer teacher, Buffer targets) const;
  /// Collective: finds the direction in which the global batch's feature loss falls, from this rank's unit embeddings.
  void find_direction(Buffer student, Buffer teacher, Collectives& ranks) const;
  /// Steps in that direction, and back to an orthonormal matrix.
  void update(const StepInputs& inputs) const;

  /// [student's width, teacher's width] fp32: the whole state.
  Buffer matrix() const { return matrix_; }

  static ObjectiveCost cost(int64_t student_dimensions, int64_t teacher_dimensions, int ranks);

 private:
  double rate_;  ///< times the learning rate, it multiplies direction_
  Array matrix_;
  Array direction_;  ///< as matrix_: the sum over the batch of student x teacher^T; scratch memory after the step
  Array gram_;       ///< [narrower width, narrower width] fp32
};

}  // namespace throng
