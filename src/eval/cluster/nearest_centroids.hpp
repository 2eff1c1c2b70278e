// Finds each row's exact nearest centroid, without scoring again what the last pass has settled.
//
// Every row meets the centroids that have moved. The others score as they did, so none of them beats the row's own
// centroid if that stood still too, and none scores above the row's bound. Only a row whose centroid moved, and which
// finds nothing above its bound, has to meet them as well.
#pragma once

#include <vector>

#include "eval/cluster/assignments.hpp"
#include "eval/cluster/centroid_shard.hpp"
#include "search/resident_search.hpp"

namespace throng {

class NearestCentroids {
 public:
  /// The length of the search's lists: the nearest, and the next, which gives the bound.
  static constexpr int64_t kListLength = 2;

  NearestCentroids(const ResidentPlan& plan, const Communicator& ranks, const Device& device, Collectives& collectives)
      : ranks_(ranks), search_(plan, ranks, device, collectives) {}

  /// Takes the centroids as they now are, and returns how many have moved since the last call. Collective.
  int64_t set_centroids(CentroidShard& centroids);

  /// `rows` is [at most a share, dimensions] on the host, and `before` their assignments to the previous centroids.
  /// Collective.
  std::vector<Assignment> assign(const Buffer& rows, const std::vector<Assignment>& before);

  /// How many pairs of a row of this rank's and a centroid have been scored.
  double pairs_scored() const { return pairs_scored_; }

 private:
  /// Lets the rows whose indices are `in_doubt` meet the centroids that stood still.
  void settle(const Buffer& rows, const std::vector<int64_t>& in_doubt, std::vector<Assignment>& assignments);

  const Communicator& ranks_;
  ResidentSearch search_;
  std::vector<uint8_t> has_moved_;  ///< [all centroids]
  int64_t still_ = 0;               ///< how many of them have not
  Range moved_places_;              ///< in this rank's shard of the search
  Range still_places_;
  double pairs_scored_ = 0;
};

}  // namespace throng
