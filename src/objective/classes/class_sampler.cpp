#include "objective/classes/class_sampler.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "kernels/head/class_sampling.hpp"
#include "kernels/head/softmax.hpp"

namespace throng {

ClassSampler::ClassSampler(const HeadShape& shape, const Device& device, uint64_t seed)
    : shape_(shape),
      seed_(seed),
      rows_(device, DType::kInt32, shape.most_slots()),
      lists_(device, DType::kInt32, 3 * shape.rows()),
      staged_(Array::staging(device, DType::kInt32, 3 * shape.rows())) {
  unpicked_.reserve(shape.rows());
}

void ClassSampler::sample(int64_t step, std::span<const int64_t> labels) {
  require(std::ssize(labels) == shape_.rows(), "the head must get a label for each row");
  const kernels::ClassPicks picks(shape_.classes, shape_.picks, shape_.mine, Random(seed_, "classes", step));
  unpicked_.clear();
  for (const int64_t label : labels) {
    require(kNoLabel <= label && label < shape_.classes, "a label must be one of the data set's classes");
    if (label != kNoLabel && !picks.has_picked(label)) unpicked_.push_back(label);
  }
  std::ranges::sort(unpicked_);
  unpicked_.erase(std::ranges::unique(unpicked_).begin(), unpicked_.end());
  const std::span extras(std::ranges::lower_bound(unpicked_, shape_.mine.begin),
                         std::ranges::lower_bound(unpicked_, shape_.mine.end));
  slots_used_ = picks.count() + std::ssize(extras);
  classes_sampled_ = shape_.picks + std::ssize(unpicked_);
  require(slots_used_ <= shape_.most_slots(), "the list of classes must have room for the worst batch");

  auto* slots = part(staged_, 0).as<int32_t>();
  auto* rows = part(staged_, 1).as<int32_t>();
  for (const int64_t label : labels) {
    int64_t row = -1;
    int64_t slot = label == kNoLabel ? kernels::kNoSample : kernels::kTargetElsewhere;
    if (shape_.mine.contains(label)) {
      row = label - shape_.mine.begin;
      slot = picks.slot(row);
      if (slot < 0) slot = picks.count() + (std::ranges::lower_bound(extras, label) - extras.begin());
    }
    *slots++ = static_cast<int32_t>(slot);
    *rows++ = static_cast<int32_t>(row);
  }
  std::ranges::transform(extras, part(staged_, 2).as<int32_t>(),
                         [&](int64_t label) { return static_cast<int32_t>(label - shape_.mine.begin); });
  copy(staged_, lists_);
  kernels::list_sampled_rows(picks, part(lists_, 2), std::ssize(extras), rows_);
}

}  // namespace throng
