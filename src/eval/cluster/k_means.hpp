// Spherical k-means across ranks. Each rank has a share of the rows, which it reads again in every pass, and a shard
// of the centroids. The result is the same bit for bit on any ranks and in any memory.
#pragma once

#include <functional>

#include "eval/cluster/centroid_mail.hpp"
#include "eval/cluster/nearest_centroids.hpp"
#include "eval/cluster/row_stream.hpp"

namespace throng {

/// An iteration moves the centroids, and then gives each row to the nearest. Number 0 does only the second.
struct Iteration {
  int64_t number = 0;
  double objective = 0;  ///< the mean cosine of a row to its centroid
  int64_t moved_rows = 0;
  int64_t moved_centroids = 0;
  int64_t splits = 0;
  int64_t empty_clusters = 0;
  double imbalance = 0;  ///< clusters x the sum of their squared shares of the rows: 1 if all are equally large
};

/// Every call but the accessors is collective.
class KMeans {
 public:
  /// `centroids` have been seeded. `scratch` is the same on all ranks, and each adds its number to it.
  KMeans(const RowStream& rows, CentroidShard& centroids, const ResidentPlan& plan, const Path& scratch,
         const Communicator& ranks, const Device& device, Collectives& collectives);

  /// Runs until nothing moves, or up to number `most_iterations`, and returns whether it was the first.
  bool run(int64_t most_iterations, const std::function<void(const Iteration&)>& report);

  /// Of this rank's rows, to the centroids as they now are.
  const Assignments& assignments() const { return assignments_; }
  /// The pairs of a row and a centroid that were scored, as a number of passes over all pairs.
  double full_passes() const;

 private:
  void assign_rows(Iteration& iteration);
  /// Takes the rows that have changed their cluster out of its sum and into the new one's. Returns how many those are.
  int64_t move_rows(const Buffer& values, const std::vector<Assignment>& before, const std::vector<Assignment>& after);

  const RowStream& rows_;
  CentroidShard& centroids_;
  const Communicator& ranks_;
  NearestCentroids nearest_;
  Assignments assignments_;
  CentroidMail mail_;
};

}  // namespace throng
