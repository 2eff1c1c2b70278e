// One rank's centroids, and the sums of their clusters' rows.
#pragma once

#include <span>
#include <vector>

#include "comm/communicator.hpp"

namespace throng {

/// Centroids go by their numbers among all. Nothing here communicates.
class CentroidShard {
 public:
  CentroidShard(int64_t total, int64_t dimensions, const Communicator& ranks);

  /// What a shard holds for each centroid.
  static int64_t bytes_per_centroid(int64_t dimensions);

  int64_t total() const { return total_; }
  Range mine() const { return mine_; }
  /// [mine, dimensions] fp32, of norm 1.
  Buffer values() const { return host_buffer(values_, dimensions_); }
  std::span<const float> value_of(int64_t centroid) const;
  /// [mine] The rows in each cluster.
  const std::vector<int64_t>& sizes() const { return sizes_; }

  /// Points a centroid along `row`, as point_along() does.
  void place(int64_t centroid, const Buffer& row);
  /// Adds a row's direction to a cluster if `sign` is 1, and takes it out if that is -1.
  void count_row(int64_t centroid, std::span<const int32_t> direction, int64_t sign);
  /// Places each centroid at the mean of its cluster. One whose rows sum to zero, or that has none, stays.
  void move_to_means();

  /// [mine] 1 for each centroid whose value has changed since the last call.
  std::vector<uint8_t> take_moved();

 private:
  int64_t total_;
  int64_t dimensions_;
  Range mine_;
  std::vector<float> values_;   ///< [mine, dimensions]
  std::vector<int64_t> sums_;   ///< [mine, dimensions] in fixed point
  std::vector<int64_t> sizes_;  ///< [mine]
  std::vector<uint8_t> moved_;  ///< [mine]
};

}  // namespace throng
