#include "optim/buckets.hpp"

#include "core/units.hpp"

namespace throng {

int64_t bucket_bytes(Space space) { return (space == Space::kCuda ? 25 : 4) * kMiB; }

Buckets::Buckets(Buffer gradients, bool in_bf16, const Device& device, Collectives& ranks)
    : gradients_(gradients), ranks_(ranks) {
  if (ranks.size() == 1) return;
  if (in_bf16) narrowed_ = Array(device, DType::kBFloat16, gradients.rows, gradients.columns);
  const Partition parts(gradients.rows, ceil_div(gradients.bytes(), bucket_bytes(device.space)));
  for (int64_t part = parts.parts() - 1; part >= 0; --part) buckets_.push_back(parts[part]);
}

void Buckets::ready_from(int64_t row) {
  while (started_.size() < buckets_.size() && buckets_[started_.size()].begin >= row) {
    const Range rows = buckets_[started_.size()];
    const bool narrows = narrowed_.size() > 0;
    if (narrows) copy(gradients_.slice(rows), narrowed_.slice(rows));
    started_.push_back(ranks_.all_reduce(narrows ? narrowed_.slice(rows) : gradients_.slice(rows), Reduction::kSum));
  }
  if (!started_.empty()) ranks_.progress();
}

void Buckets::finish() {
  for (size_t index = 0; index < buckets_.size(); ++index) {
    const Range rows = buckets_[index];
    ready_from(buckets_[std::min(index + 1, buckets_.size() - 1)].begin);  // one ahead keeps the link busy
    ranks_.wait(started_[index]);
    if (narrowed_.size() > 0) copy(narrowed_.slice(rows), gradients_.slice(rows));
  }
}

}  // namespace throng
