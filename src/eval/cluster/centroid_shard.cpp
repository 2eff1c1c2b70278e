#include "eval/cluster/centroid_shard.hpp"

#include <utility>

#include "eval/cluster/fixed_point.hpp"

namespace throng {

CentroidShard::CentroidShard(int64_t total, int64_t dimensions, const Communicator& ranks)
    : total_(total),
      dimensions_(dimensions),
      mine_(Partition(total, ranks.size())[ranks.rank()]),
      values_(mine_.size() * dimensions),
      sums_(values_.size()),
      sizes_(mine_.size()),
      moved_(mine_.size()) {}

int64_t CentroidShard::bytes_per_centroid(int64_t dimensions) {
  return dimensions * int64_t{sizeof(float) + sizeof(int64_t)} + int64_t{sizeof(int64_t) + sizeof(uint8_t)};
}

std::span<const float> CentroidShard::value_of(int64_t centroid) const {
  return std::span(values_).subspan((centroid - mine_.begin) * dimensions_, dimensions_);
}

void CentroidShard::place(int64_t centroid, const Buffer& row) {
  const int64_t index = centroid - mine_.begin;
  if (point_along(row, std::span(values_).subspan(index * dimensions_, dimensions_))) moved_[index] = 1;
}

void CentroidShard::count_row(int64_t centroid, std::span<const int32_t> direction, int64_t sign) {
  const int64_t index = centroid - mine_.begin;
  int64_t* sums = &sums_[index * dimensions_];
  for (size_t i = 0; i < direction.size(); ++i) sums[i] += sign * direction[i];
  sizes_[index] += sign;
}

void CentroidShard::move_to_means() {
  const Buffer sums = host_buffer(sums_, dimensions_);
  for (int64_t index = 0; index < mine_.size(); ++index) place(mine_.begin + index, sums.slice({index, index + 1}));
}

std::vector<uint8_t> CentroidShard::take_moved() { return std::exchange(moved_, std::vector<uint8_t>(mine_.size())); }

}  // namespace throng
