// Counts each query's matches in a gallery, from labels and cameras alone.
#pragma once

#include <map>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "search/sweep.hpp"

namespace throng {

struct MatchCounts {
  std::vector<int64_t> valid;  ///< [queries] the gallery rows of the query's label that are in its ranking
  int64_t same_camera = 0;     ///< the pairs of one label that are left out, over all queries
};

/// Its memory grows with the queries, and not with the gallery. In every call, `cameras` is empty or as long as
/// `labels`.
class MatchCounter {
 public:
  /// Takes the queries' labels and cameras, which must outlive it.
  MatchCounter(std::span<const int64_t> labels, std::span<const int64_t> cameras);

  void add_gallery_rows(std::span<const int64_t> labels, std::span<const int64_t> cameras);
  /// `own_rows` are the queries that were added as gallery rows too. Such a row is no match of itself.
  MatchCounts counts(Range own_rows) const;

 private:
  std::span<const int64_t> labels_;
  std::span<const int64_t> cameras_;
  std::unordered_map<int64_t, int64_t> of_label_;
  std::map<std::pair<int64_t, int64_t>, int64_t> of_label_and_camera_;
};

/// Collective.
MatchCounts count_matches(const Search& search);

}  // namespace throng
