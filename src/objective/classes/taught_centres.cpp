#include "objective/classes/taught_centres.hpp"

#include <algorithm>

#include "kernels/head/distillation.hpp"

namespace throng {

TaughtCentres::TaughtCentres(const HeadShape& shape, const Device& device)
    : mine_(shape.mine),
      embeddings_(device, DType::kFloat32, shape.round_rows, shape.dimensions),
      moved_(device, DType::kFloat32, shape.rows(), shape.dimensions),
      chains_(device, DType::kInt32, shape.rows(), 2),
      staged_chains_(Array::staging(device, DType::kInt32, shape.rows(), 2)) {
  by_class_.reserve(shape.rows());
}

int64_t TaughtCentres::work_bytes(const HeadShape& shape) {
  return ((shape.round_rows + shape.rows()) * shape.dimensions + 5 * shape.rows()) * 4;
}

void TaughtCentres::begin_step(std::span<const int64_t> labels) {
  by_class_.clear();
  for (int32_t row = 0; row < std::ssize(labels); ++row) {
    if (mine_.contains(labels[row])) by_class_.push_back(row);
  }
  std::ranges::sort(by_class_, {}, [&](int32_t row) { return std::pair(labels[row], row); });

  auto* chains = staged_chains_.as<int32_t>();
  std::fill_n(chains, staged_chains_.size(), -1);
  int64_t previous = -1;
  for (const int64_t row : by_class_) {
    if (previous >= 0 && labels[previous] == labels[row]) {
      chains[2 * previous + 1] = static_cast<int32_t>(row);
    } else {
      chains[2 * row] = static_cast<int32_t>(labels[row] - mine_.begin);
    }
    previous = row;
  }
  copy(staged_chains_, chains_);
}

Buffer TaughtCentres::move(Range rows, Buffer joined, Buffer target_rows, Buffer target_centres) {
  kernels::move_towards_teacher(joined, target_rows, embeddings_, target_centres);
  copy(target_centres, moved_.slice(rows));
  return embeddings_;
}

void TaughtCentres::store(Buffer weights) const { kernels::store_means(moved_, chains_, weights); }

}  // namespace throng
