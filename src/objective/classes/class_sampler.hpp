// The list of classes that one rank works on in a step: those of its classes that were picked at random,
// then those that the batch's labels add.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "device/array.hpp"
#include "objective/classes/head_shape.hpp"

namespace throng {

/// The label of a row that holds no sample.
constexpr int64_t kNoLabel = -1;

/// The labels are on the host anyway, so the host finds their slots, and the device lists the picks. Nothing is read
/// back from the device.
class ClassSampler {
 public:
  ClassSampler(const HeadShape& shape, const Device& device, uint64_t seed);

  void sample(int64_t step, std::span<const int64_t> labels);

  /// [most_slots] int32: for each slot, its row among this rank's classes, or -1 after the last one in use.
  Buffer rows() const { return rows_; }
  int64_t slots_used() const { return slots_used_; }
  /// Of all ranks together.
  int64_t classes_sampled() const { return classes_sampled_; }
  /// [rows] int32: as kernels::Samples::targets.
  Buffer target_slots() const { return part(lists_, 0); }
  /// [rows] int32: for each sample, its class's row, or -1.
  Buffer target_rows() const { return part(lists_, 1); }

 private:
  Buffer part(const Buffer& lists, int64_t index) const {
    return lists.slice(Range{0, shape_.rows()}.shifted(index * shape_.rows()));
  }

  HeadShape shape_;
  uint64_t seed_;
  Array rows_;    ///< [most_slots] int32
  Array lists_;   ///< [3 x rows] int32: target slots, target rows and added rows, which go up in one copy
  Array staged_;  ///< the same, on the host
  std::vector<int64_t> unpicked_;  ///< the batch's classes that no rank picked
  int64_t slots_used_ = 0;
  int64_t classes_sampled_ = 0;
};

}  // namespace throng
