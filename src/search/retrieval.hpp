// Exact nearest neighbours and exact ranks, across ranks. Results are the same bit for bit however the work is cut up.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "search/sweep.hpp"

namespace throng {

constexpr int64_t kMostNeighbours = 1024;

enum class Matching {
  kNone,
  kLabels,  ///< rows of one label match
  kPaired,  ///< row i matches row i, in both directions
};

/// The lists of some consecutive queries, best first; ties go to the lower row.
struct NeighbourLists {
  Range queries;
  int64_t length;
  std::vector<int64_t> ids;
  std::vector<double> scores;
};

struct RetrievalOptions {
  SweepOptions sweep;
  Matching matching = Matching::kNone;
  int64_t k = 0;  ///< the neighbours to list for each query; see list_length()
  /// Gets every query's list on one rank or another, and is called equally often on all.
  std::function<void(const NeighbourLists&)> take;
  bool top_r = true;  ///< with labels, whether to find R-precision and average precision
};

/// The same on every rank.
struct Retrieval {
  /// For each query, how many rows come before its first match; -1 if it has none. Empty under Matching::kNone.
  std::vector<int64_t> ranks;
  std::vector<int64_t> gallery_ranks;  ///< when paired: the same for each gallery row among the queries
  /// With labels, for a query that has R matches: their share of its first R neighbours, and the mean over those R
  /// places of the precision at each match.
  std::vector<double> r_precision;
  std::vector<double> average_precision;
  bool streamed = false;
  ScreenCounts tiles{};  ///< over all ranks
};

/// `k`, or the number of rows that can be a query's neighbours if that is less.
int64_t list_length(const Search& search, int64_t k);

/// The host memory that retrieve() takes on a rank to search `rows` labelled fp32 rows against each other, when a query
/// has up to `most_matches` matches. It makes do with less where memory is short.
int64_t self_search_host_bytes(int64_t rows, int64_t dimensions, int64_t most_matches, int ranks, Space space);

/// Collective.
Retrieval retrieve(const Search& search, const RetrievalOptions& options);

}  // namespace throng
