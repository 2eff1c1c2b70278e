#include "search/retrieval.hpp"

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "search/match_counts.hpp"

namespace throng {
namespace {

using kernels::Neighbour;

constexpr int64_t kManyMatches = 100;
/// An entry is held four times: where it is collected, where it is merged, and twice on the host. A match
/// that gets a place takes less: it is collected, merged, and has two counts.
constexpr int64_t kBytesPerEntry = 4 * sizeof(Neighbour);
/// The memory for each query of the whole search: its count of matches, and its results in both directions.
constexpr int64_t kBytesPerResult = 64;

/// What a search holds beside its sweep on the device that computes. A GPU has only the results of its own gallery
/// rows.
int64_t result_bytes(Space space, int64_t queries, int64_t paired_shard_rows) {
  return (space == Space::kHost ? queries : paired_shard_rows) * kBytesPerResult;
}

/// The same of one search. Without matches there are no results but the lists, which are handed on block by block.
int64_t result_bytes(const Search& search, Matching matching) {
  if (matching == Matching::kNone) return 0;
  return result_bytes(search.device.space, search.queries.rows(),
                      matching == Matching::kPaired ? ceil_div(search.gallery.rows(), search.ranks.size()) : 0);
}

Array make_lists(const Device& device, int64_t rows, int64_t length) {
  return {device, DType::kInt64, rows, 2 * length};
}

Array stage_lists(const Device& device, int64_t rows, int64_t length) {
  return Array::staging(device, DType::kInt64, rows, 2 * length);
}

std::span<Neighbour> entries_in(const Buffer& staged_lists) {
  return {reinterpret_cast<Neighbour*>(staged_lists.as<int64_t>()), static_cast<size_t>(staged_lists.size() / 2)};
}

Buffer as_lists(const std::vector<Neighbour>& entries, int64_t length) {
  return host_buffer(std::span(reinterpret_cast<const int64_t*>(entries.data()), 2 * entries.size()), 2 * length);
}

std::vector<Neighbour> download(Buffer lists) {
  std::vector<Neighbour> entries(lists.size() / 2);
  if (!entries.empty()) copy(lists, as_lists(entries, lists.columns / 2));
  return entries;
}

Depth depth_of(const RetrievalOptions& options) {
  return options.matching == Matching::kLabels ? options.depth : Depth::kFirstMatch;
}

/// Sums over a query's matches, which it is given in the order of their places.
struct Precisions {
  int64_t matches;  ///< the query's R
  double found = 0;
  double sum = 0;  ///< of the precision at each match
  double found_in_r = 0;
  double sum_in_r = 0;

  void add_match_at(int64_t place) {
    sum += ++found / static_cast<double>(place + 1);
    if (place >= matches) return;
    found_in_r = found;
    sum_in_r = sum;
  }
  double per_match(double total) const { return total / static_cast<double>(std::max<int64_t>(matches, 1)); }
};

class Retriever {
 public:
  Retriever(const Search& search, const RetrievalOptions& options)
      : search_(search),
        options_(options),
        depth_(depth_of(options)),
        match_counts_(depth_ == Depth::kFirstMatch ? std::vector<int64_t>() : count_matches(search).valid),
        most_matches_(match_counts_.empty() ? 0 : std::ranges::max(match_counts_)),
        length_(std::max(list_length(search, options.k), depth_ == Depth::kFirstR ? most_matches_ : 0)),
        most_placed_(matches_placed({0, search.queries.rows()})),
        sweep_(search, options.sweep, (length_ + most_placed_) * kBytesPerEntry,
               result_bytes(search, options.matching)),
        lists_(make_lists(search.device, sweep_.plan().block_rows, length_)),
        received_(make_lists(search.device, sweep_.plan().block_rows, std::max(length_, most_placed_))),
        matches_(make_lists(search.device, sweep_.plan().block_rows, most_placed_)),
        ahead_(search.device, DType::kInt64, sweep_.plan().block_rows, most_placed_),
        staged_lists_(stage_lists(search.device, lists_.rows / search.ranks.size(), length_)),
        staged_matches_(stage_lists(search.device, matches_.rows, 1)),
        staged_ahead_(Array::staging(search.device, DType::kInt64, ahead_.rows, most_placed_)) {}

  Retrieval run() {
    if (options_.note_many_matches && most_matches_ > std::max(options_.k, kManyMatches)) {
      options_.note_many_matches(most_matches_);
    }
    if (options_.matching == Matching::kPaired) score_pairs();
    Progress progress("Searching", search_.queries.rows());
    for (const Range block : sweep_.blocks()) {
      options_.may_break();
      const kernels::Rows& queries = sweep_.load_block(block);
      shape_for(block);
      if (options_.matching != Matching::kNone) find_matches(queries);
      collect(block);
      if (options_.matching != Matching::kNone) queue_ranks();
      if (length_ > 0) queue_lists(block);
      sweep_.finish_block(block);
      if (options_.matching != Matching::kNone)
        depth_ == Depth::kAllMatches ? take_all_places(block) : take_ranks(block);
      if (length_ > 0) take_lists(block);
      progress.update(block.end);
    }
    if (options_.matching == Matching::kPaired) {
      result_.gallery_ranks = gather_rows(search_.ranks, to_vector<int64_t>(ahead_of_gallery_));
    }
    result_.streamed = sweep_.streams();
    result_.tiles = sweep_.screen().tiles();
    search_.ranks.all_reduce(host_buffer(std::span<int64_t>(result_.tiles)), Reduction::kSum);
    return std::move(result_);
  }

 private:
  Collectives& collectives() const { return search_.collectives; }

  /// Scores query i against gallery row i, for all i. Both directions count against that score, so it comes first.
  void score_pairs() {
    const Range shard = search_.shard();
    gallery_matches_ = make_lists(search_.device, shard.size(), 1);
    ahead_of_gallery_ = Array(search_.device, DType::kInt64, shard.size());
    sweep_.for_each_segment([&](const kernels::Rows& segment) {
      for (const Range rows : chunks(segment.range(), sweep_.plan().block_rows)) {
        kernels::score_diagonal(sweep_.load_block_alone(rows), segment.slice(rows.shifted(-segment.first)),
                                gallery_matches_.slice(rows.shifted(-shard.begin)));
      }
    });
    pairs_ = gather_rows(search_.ranks, download(gallery_matches_));
  }

  /// How many of each query's matches get a place: one, or as many as any of these queries has.
  int64_t matches_placed(Range queries) const {
    if (depth_ != Depth::kAllMatches) return 1;
    return std::max<int64_t>(std::ranges::max(std::span(match_counts_).subspan(queries.begin, queries.size())), 1);
  }

  /// Gives matches_ and ahead_ the width that a block needs, so that a large class slows only its own queries' blocks.
  void shape_for(Range block) {
    const int64_t placed = matches_placed(block);
    block_matches_ = matches_.reshaped(matches_.rows, 2 * placed);
    block_ahead_ = ahead_.reshaped(block.size(), placed);
  }

  /// Fills block_matches_, on every rank, with the best matches of each query in the block, sorted.
  void find_matches(const kernels::Rows& queries) {
    const Buffer matches = block_matches_.first(queries.size());
    if (options_.matching == Matching::kPaired) {
      std::copy_n(pairs_.begin() + queries.first, queries.size(), entries_in(staged_matches_).begin());
      return copy(staged_matches_.first(queries.size()), matches);
    }
    kernels::clear_lists(block_matches_);
    sweep_.for_each_segment([&](const kernels::Rows& segment) {
      kernels::collect_best_matches(queries, segment, search_.same_set(), matches);
    });
    const int64_t share = sweep_.share_of(queries.range(), 0).size();
    const Buffer mine = received_.reshaped(share, matches.columns);
    const Buffer merged = merge_across_ranks(queries.range(), block_matches_);
    kernels::sort_lists(merged);
    copy(merged, mine.first(merged.rows));
    collectives().wait(collectives().all_gather(mine, block_matches_.first(share * search_.ranks.size())));
  }

  void collect(Range block) {
    kernels::clear_lists(lists_.first(block.size()));
    fill(block_ahead_, 0);
    sweep_.for_each_tile([&](const kernels::Tile& tile, Range rows) {
      if (length_ > 0) kernels::collect_neighbours(tile, lists_.slice(rows));
      if (depth_ == Depth::kAllMatches) {
        kernels::count_between_matches(tile, block_matches_.slice(rows), block_ahead_.slice(rows));
      } else if (options_.matching != Matching::kNone) {
        kernels::count_ahead_in_rows(tile, block_matches_.slice(rows), block_ahead_.slice(rows));
      }
      if (options_.matching == Matching::kPaired) {
        const Range columns = tile.gallery.range().shifted(-search_.shard().begin);
        kernels::count_ahead_in_columns(tile, gallery_matches_.slice(columns), ahead_of_gallery_.slice(columns));
      }
    });
  }

  /// Sends each query's list to the rank that owns the query, and returns the merged lists of this rank's queries.
  Buffer merge_across_ranks(Range block, const Buffer& lists) {
    const int me = search_.ranks.rank();
    const Buffer mine = lists.slice(sweep_.share_of(block, me));
    const Buffer arrivals = received_.reshaped(mine.rows * search_.ranks.size(), lists.columns);
    const Partition senders(arrivals.rows, search_.ranks.size());
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < search_.ranks.size(); ++peer) {
      const Range theirs = sweep_.share_of(block, peer);
      if (peer != me && !theirs.empty()) transfers.push_back({Transfer::Direction::kSend, peer, lists.slice(theirs)});
      if (peer != me && mine.rows > 0) {
        transfers.push_back({Transfer::Direction::kReceive, peer, arrivals.slice(senders[peer])});
      }
    }
    collectives().wait(collectives().exchange(transfers));
    for (int peer = 0; peer < search_.ranks.size(); ++peer) {
      if (peer != me) kernels::merge_lists(arrivals.slice(senders[peer]), mine);
    }
    return mine;
  }

  void queue_ranks() {
    collectives().wait(collectives().all_reduce(block_ahead_, Reduction::kSum));
    queue_copy(block_ahead_, staged_ahead_.reshaped(block_ahead_.rows, block_ahead_.columns));
    // Otherwise the host knows already which queries have a match.
    if (options_.matching == Matching::kLabels && depth_ != Depth::kAllMatches) queue_copy(matches_, staged_matches_);
  }

  void queue_lists(Range block) {
    const Buffer merged = merge_across_ranks(block, lists_);
    kernels::sort_lists(merged);
    queue_copy(merged, staged_lists_.first(merged.rows));
  }

  void take_ranks(Range block) {
    for (int64_t i = 0; i < block.size(); ++i) {
      result_.ranks.push_back(entries_in(staged_matches_)[i].matches() ? staged_ahead_.as<int64_t>()[i] : -1);
    }
  }

  /// A match's place is the number of matches and of other rows before it.
  void take_all_places(Range block) {
    for (int64_t i = 0; i < block.size(); ++i) {
      const int64_t* between = staged_ahead_.as<int64_t>() + i * block_ahead_.columns;
      Precisions precisions{match_counts_[block.begin + i]};
      int64_t others = 0;
      for (int64_t match = 0; match < precisions.matches; ++match) {
        others += between[match];
        precisions.add_match_at(match + others);
      }
      result_.ranks.push_back(precisions.matches > 0 ? between[0] : -1);
      keep_first_r(precisions);
      result_.average_precision.push_back(precisions.per_match(precisions.sum));
    }
  }

  void take_lists(Range block) {
    const std::span<const Neighbour> entries = entries_in(staged_lists_);
    const Range queries = sweep_.share_of(block, search_.ranks.rank()).shifted(block.begin);
    if (depth_ == Depth::kFirstR) measure_first_r(queries, entries);
    if (!options_.take) return;
    NeighbourLists lists{queries, list_length(search_, options_.k)};
    for (int64_t i = 0; i < queries.size(); ++i) {
      for (const Neighbour& entry : entries.subspan(i * length_, lists.length)) {
        lists.ids.push_back(entry.key == Neighbour::kNobody ? -1 : entry.row());
        lists.scores.push_back(entry.score);
      }
    }
    options_.take(lists);
  }

  void measure_first_r(Range queries, std::span<const Neighbour> entries) {
    std::vector<Precisions> mine;
    for (int64_t i = 0; i < queries.size(); ++i) {
      Precisions precisions{match_counts_[queries.begin + i]};
      for (int64_t place = 0; place < precisions.matches; ++place) {
        if (entries[i * length_ + place].matches()) precisions.add_match_at(place);
      }
      mine.push_back(precisions);
    }
    for (const Precisions& precisions : gather_rows(search_.ranks, mine)) keep_first_r(precisions);
  }

  void keep_first_r(const Precisions& precisions) {
    result_.r_precision.push_back(precisions.per_match(precisions.found_in_r));
    result_.average_precision_at_r.push_back(precisions.per_match(precisions.sum_in_r));
  }

  const Search& search_;
  const RetrievalOptions& options_;
  Depth depth_;
  std::vector<int64_t> match_counts_;  ///< [queries], or empty at Depth::kFirstMatch
  int64_t most_matches_;               ///< the largest of those
  int64_t length_;                     ///< of the lists: k, or at Depth::kFirstR the most matches if that is more
  int64_t most_placed_;                ///< see matches_placed()
  Sweep sweep_;
  Array lists_;           ///< [block rows, 2 x length] int64: each query's neighbours in this rank's shard
  Array received_;        ///< the lists, or lists of matches, that other ranks send
  Array matches_;         ///< [block rows, 2 x most placed] int64: each query's best matches, as a list
  Array ahead_;           ///< [block rows, most placed] int64: the other rows that beat each, but not the one before
  Buffer block_matches_;  ///< matches_, as wide as the block under way needs
  Buffer block_ahead_;    ///< ahead_, likewise
  Array staged_lists_;    ///< [a rank's share of a block, 2 x length] int64, in staging memory: the merged lists
  Array staged_matches_;  ///< matches_ in staging memory, if those are lists of length 1
  Array staged_ahead_;    ///< block_ahead_ in staging memory, summed over the ranks
  std::vector<Neighbour> pairs_;  ///< [queries] when paired, the entry of each query's partner
  Array gallery_matches_;         ///< [shard rows, 2] int64: the same entries, for this rank's gallery rows
  Array ahead_of_gallery_;        ///< [shard rows] int64: how many queries beat each of those
  Retrieval result_;
};

}  // namespace

int64_t list_length(const Search& search, int64_t k) {
  return std::min(k, search.gallery.rows() - (search.same_set() ? 1 : 0));
}

SearchMemory search_memory(int64_t queries, int64_t gallery, int64_t dimensions, int64_t most_matches, int ranks,
                           Space space, int64_t room_bytes) {
  const int64_t placed = std::max<int64_t>(most_matches, 1);
  const SweepShape shape{queries, gallery, dimensions, DType::kFloat32, ranks, placed * kBytesPerEntry};
  const int64_t results = queries * kBytesPerResult;
  const SweepPlan plan = plan_sweep(shape, space, room_bytes - result_bytes(space, queries, 0));
  if (space == Space::kHost) return {.host_bytes = results + sweep_bytes(shape, plan, space)};
  // With a GPU, the host holds only what is in staging memory: rows, and for each query a match and the counts.
  const int64_t staged = plan.block_rows * (int64_t{sizeof(Neighbour)} + placed * size_of(DType::kInt64));
  return {.host_bytes = results + plan_staging(shape, plan, space).bytes + staged,
          .gpu_bytes = sweep_bytes(shape, plan, space)};
}

SearchMemory paired_search_memory(int64_t pairs, int64_t dimensions, int ranks, Space space, int64_t room_bytes) {
  const int64_t on_gpu = space == Space::kHost ? 0 : result_bytes(space, pairs, ceil_div(pairs, ranks));
  SearchMemory memory = search_memory(pairs, pairs, dimensions, 1, ranks, space, room_bytes - on_gpu);
  memory.gpu_bytes += on_gpu;
  return memory;
}

SearchMemory top_k_search_memory(int64_t queries, int64_t gallery, int64_t dimensions, int64_t k, int ranks,
                                 Space space, int64_t room_bytes) {
  const int64_t entries = std::min(k, gallery) + 1;  // a Retriever always has room for one match
  const SweepShape shape{queries, gallery, dimensions, DType::kFloat32, ranks, entries * kBytesPerEntry};
  const SweepPlan plan = plan_sweep(shape, space, room_bytes);
  if (space == Space::kHost) return {.host_bytes = sweep_bytes(shape, plan, space)};
  // With a GPU, the host holds rows in staging memory, and at most half of the copies of each entry.
  return {.host_bytes = plan_staging(shape, plan, space).bytes + plan.block_rows * shape.bytes_per_query / 2,
          .gpu_bytes = sweep_bytes(shape, plan, space)};
}

Retrieval retrieve(const Search& search, const RetrievalOptions& options) {
  require(
      options.matching != Matching::kPaired || (!search.same_set() && search.queries.rows() == search.gallery.rows()),
      "a paired search must have two separate sides of equal size");
  return Retriever(search, options).run();
}

}  // namespace throng
