// Finds each query's exact nearest neighbours, and the exact places of its matches, across MPI ranks. The results
// are the same bit for bit however the work is divided.
#pragma once

#include <functional>
#include <vector>

#include "core/break_point.hpp"
#include "search/sweep.hpp"

namespace throng {

constexpr int64_t kMostNeighbours = 1024;

enum class Matching {
  kNone,
  kLabels,  ///< rows of one label match
  kPaired,  ///< row i matches row i, in both directions
};

/// How far down a query's ranking its R matches are followed. Each depth takes one sweep, and gives what the ones
/// before it give.
enum class Depth {
  kFirstMatch,  ///< Retrieval::ranks
  kFirstR,      ///< R-precision and MAP@R, from lists of R neighbours
  kAllMatches,  ///< mAP, from a count of the other rows between each match and the next
};

/// The neighbours of some consecutive queries, best first; ties go to the lower row. Where so many rows are left out
/// that a list is not full, it ends in ids of -1 with scores of minus infinity.
struct NeighbourLists {
  Range queries;
  int64_t length;
  std::vector<int64_t> ids;    ///< [queries, length] gallery rows
  std::vector<double> scores;  ///< [queries, length]
};

struct RetrievalOptions {
  SweepOptions sweep;
  Matching matching = Matching::kNone;
  int64_t k = 0;  ///< the neighbours to list for each query; see list_length()
  /// Receives the lists. Each query's list goes to one rank, and all ranks are called equally often.
  std::function<void(const NeighbourLists&)> take;
  Depth depth = Depth::kAllMatches;  ///< with labels
  /// Told before the search if that depth is for a query with so many matches that the search is several times slower.
  std::function<void(int64_t matches)> note_many_matches;
  BreakPoint may_break = never_break;
};

/// The results of a search, which are the same on every rank.
struct Retrieval {
  /// [queries] How many rows come before the query's first match, or -1 if it has none. Empty under Matching::kNone.
  std::vector<int64_t> ranks;
  std::vector<int64_t> gallery_ranks;  ///< [gallery] when paired, the same for each gallery row among the queries
  /// [queries] With labels, for a query that has R matches: the fraction of its first R neighbours that match, and the
  /// sum of the precision at each of those matches, divided by R.
  std::vector<double> r_precision;
  std::vector<double> average_precision_at_r;
  std::vector<double> average_precision;  ///< [queries] the mean of the precision at each of the R matches
  bool streamed = false;                  ///< see Sweep::streams()
  ScreenCounts tiles{};                   ///< how many tiles each kind of screen formed, over all ranks
};

/// `k`, or the number of rows that can be a query's neighbours if that is less.
int64_t list_length(const Search& search, int64_t k);

/// What retrieve() takes on a rank to place all matches among labelled fp32 rows, when a query has up to
/// `most_matches` of them and SweepOptions::room_bytes is `room_bytes`.
SearchMemory search_memory(int64_t queries, int64_t gallery, int64_t dimensions, int64_t most_matches, int ranks,
                           Space space, int64_t room_bytes);

/// The same for two sides of `pairs` rows under Matching::kPaired.
SearchMemory paired_search_memory(int64_t pairs, int64_t dimensions, int ranks, Space space, int64_t room_bytes);

/// The same to list `k` neighbours of each query under Matching::kNone. It does not grow with the number of queries.
SearchMemory top_k_search_memory(int64_t queries, int64_t gallery, int64_t dimensions, int64_t k, int ranks,
                                 Space space, int64_t room_bytes);

/// Collective.
Retrieval retrieve(const Search& search, const RetrievalOptions& options);

}  // namespace throng
