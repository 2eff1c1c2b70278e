#include "search/retrieval.hpp"

#include <unordered_map>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace throng {
namespace {

using kernels::Neighbour;

constexpr int64_t kLabelsInRead = 1 << 16;
constexpr int64_t kLongList = 100;
/// An entry is held four times: where it is collected, where it is merged, and twice on the host.
constexpr int64_t kBytesPerEntry = 4 * sizeof(Neighbour);
/// The memory for each query of the whole search: its count of matches, and its results in both directions.
constexpr int64_t kBytesPerResult = 64;

/// What a search holds beside its sweep on the device that computes. A GPU has only the results of its own gallery
/// rows.
int64_t result_bytes(Space space, int64_t queries, int64_t paired_shard_rows) {
  return (space == Space::kHost ? queries : paired_shard_rows) * kBytesPerResult;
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

/// [queries] How many gallery rows have each query's label, apart from the query itself. Collective.
std::vector<int64_t> count_matches(const Search& search) {
  std::vector<int64_t> counts(search.queries.rows());
  search.ranks.agree([&] {
    std::vector<int64_t> labels(search.queries.rows());
    search.queries.read_labels({0, search.queries.rows()}, labels);
    std::unordered_map<int64_t, int64_t> in_shard;
    for (const int64_t label : labels) in_shard[label] = 0;
    for (const Range rows : chunks(search.shard(), kLabelsInRead)) {
      std::vector<int64_t> gallery(rows.size());
      search.gallery.read_labels(rows, gallery);
      for (const int64_t label : gallery) {
        if (const auto wanted = in_shard.find(label); label >= 0 && wanted != in_shard.end()) ++wanted->second;
      }
    }
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      counts[i] = in_shard[labels[i]] - (labels[i] >= 0 && search.same_set() && search.shard().contains(i) ? 1 : 0);
    }
  });
  search.ranks.all_reduce(host_buffer(counts), Reduction::kSum);
  return counts;
}

class Retriever {
 public:
  Retriever(const Search& search, const RetrievalOptions& options)
      : search_(search),
        options_(options),
        match_counts_(options.matching == Matching::kLabels && options.top_r ? count_matches(search)
                                                                             : std::vector<int64_t>()),
        length_(std::max(list_length(search, options.k), match_counts_.empty() ? 0 : std::ranges::max(match_counts_))),
        sweep_(search, options.sweep, (length_ + 1) * kBytesPerEntry,
               result_bytes(
                   search.device.space, search.queries.rows(),
                   options.matching == Matching::kPaired ? ceil_div(search.gallery.rows(), search.ranks.size()) : 0)),
        lists_(make_lists(search.device, sweep_.plan().block_rows, length_)),
        received_(make_lists(search.device, sweep_.plan().block_rows, std::max<int64_t>(length_, 1))),
        matches_(make_lists(search.device, sweep_.plan().block_rows, 1)),
        ahead_(search.device, DType::kInt64, sweep_.plan().block_rows),
        staged_lists_(stage_lists(search.device, lists_.rows / search.ranks.size(), length_)),
        staged_matches_(stage_lists(search.device, matches_.rows, 1)),
        staged_ahead_(Array::staging(search.device, DType::kInt64, ahead_.rows)) {}

  Retrieval run() {
    if (options_.note_long_lists && length_ > std::max(options_.k, kLongList)) options_.note_long_lists(length_);
    if (options_.matching == Matching::kPaired) score_pairs();
    Progress progress("Searching", search_.queries.rows());
    for (const Range block : sweep_.blocks()) {
      options_.may_break();
      const kernels::Rows& queries = sweep_.load_block(block);
      if (options_.matching != Matching::kNone) find_matches(queries);
      collect(block);
      if (options_.matching != Matching::kNone) queue_ranks(block);
      if (length_ > 0) queue_lists(block);
      sweep_.finish_block(block);
      if (options_.matching != Matching::kNone) take_ranks(block);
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

  /// Fills matches_, on every rank, with the best match of each query in the block.
  void find_matches(const kernels::Rows& queries) {
    const Buffer matches = matches_.first(queries.size());
    if (options_.matching == Matching::kPaired) {
      std::copy_n(pairs_.begin() + queries.first, queries.size(), entries_in(staged_matches_).begin());
      return copy(staged_matches_.first(queries.size()), matches);
    }
    kernels::clear_lists(matches_);
    sweep_.for_each_segment([&](const kernels::Rows& segment) {
      kernels::collect_best_matches(queries, segment, search_.same_set(), matches);
    });
    const int64_t share = sweep_.share_of(queries.range(), 0).size();
    const Buffer mine = received_.reshaped(share, 2);
    const Buffer merged = merge_across_ranks(queries.range(), matches_);
    copy(merged, mine.first(merged.rows));
    collectives().wait(collectives().all_gather(mine, matches_.first(share * search_.ranks.size())));
  }

  void collect(Range block) {
    kernels::clear_lists(lists_.first(block.size()));
    fill(ahead_, 0);
    sweep_.for_each_tile([&](const kernels::Tile& tile, Range rows) {
      if (length_ > 0) kernels::collect_neighbours(tile, lists_.slice(rows));
      if (options_.matching != Matching::kNone) {
        kernels::count_ahead_in_rows(tile, matches_.slice(rows), ahead_.slice(rows));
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

  void queue_ranks(Range block) {
    collectives().wait(collectives().all_reduce(ahead_.first(block.size()), Reduction::kSum));
    queue_copy(ahead_, staged_ahead_);
    if (options_.matching != Matching::kPaired) queue_copy(matches_, staged_matches_);  // pairs came from there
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

  void take_lists(Range block) {
    const std::span<const Neighbour> entries = entries_in(staged_lists_);
    const Range queries = sweep_.share_of(block, search_.ranks.rank()).shifted(block.begin);
    if (!match_counts_.empty()) measure_precision(queries, entries);
    if (!options_.take) return;
    NeighbourLists lists{queries, list_length(search_, options_.k)};
    for (int64_t i = 0; i < queries.size(); ++i) {
      for (const Neighbour& entry : entries.subspan(i * length_, lists.length)) {
        lists.ids.push_back(entry.row());
        lists.scores.push_back(entry.score);
      }
    }
    options_.take(lists);
  }

  void measure_precision(Range queries, std::span<const Neighbour> entries) {
    std::vector<double> r_precision;
    std::vector<double> average_precision;
    for (int64_t i = 0; i < queries.size(); ++i) {
      const int64_t matches = match_counts_[queries.begin + i];
      double found = 0;
      double precisions = 0;
      for (int64_t place = 0; place < matches; ++place) {
        if (entries[i * length_ + place].matches()) precisions += ++found / static_cast<double>(place + 1);
      }
      r_precision.push_back(found / static_cast<double>(std::max<int64_t>(matches, 1)));
      average_precision.push_back(precisions / static_cast<double>(std::max<int64_t>(matches, 1)));
    }
    std::ranges::copy(gather_rows(search_.ranks, r_precision), std::back_inserter(result_.r_precision));
    std::ranges::copy(gather_rows(search_.ranks, average_precision), std::back_inserter(result_.average_precision));
  }

  const Search& search_;
  const RetrievalOptions& options_;
  std::vector<int64_t> match_counts_;  ///< [queries], or empty unless R-precision is wanted
  int64_t length_;                     ///< of the lists: k, or the most matches of any query
  Sweep sweep_;
  Array lists_;           ///< [block rows, 2 x length] int64: each query's neighbours in this rank's shard
  Array received_;        ///< [block rows, 2 x length] int64: the lists that other ranks send
  Array matches_;         ///< [block rows, 2] int64: each query's best match, as a list of length 1
  Array ahead_;           ///< [block rows] int64: how many gallery rows beat that match
  Array staged_lists_;    ///< [a rank's share of a block, 2 x length] int64, in staging memory: the merged lists
  Array staged_matches_;  ///< matches_ in staging memory
  Array staged_ahead_;    ///< ahead_ in staging memory, summed over the ranks
  std::vector<Neighbour> pairs_;  ///< [queries] when paired, the entry of each query's partner
  Array gallery_matches_;         ///< [shard rows, 2] int64: the same entries, for this rank's gallery rows
  Array ahead_of_gallery_;        ///< [shard rows] int64: how many queries beat each of those
  Retrieval result_;
};

}  // namespace

int64_t list_length(const Search& search, int64_t k) {
  return std::min(k, search.gallery.rows() - (search.same_set() ? 1 : 0));
}

SearchMemory self_search_memory(int64_t rows, int64_t dimensions, int64_t most_matches, int ranks, Space space,
                                int64_t room_bytes) {
  const SweepShape shape{rows, rows, dimensions, DType::kFloat32, ranks, (most_matches + 1) * kBytesPerEntry};
  const int64_t results = rows * kBytesPerResult;
  const SweepPlan plan = plan_sweep(shape, space, room_bytes - result_bytes(space, rows, 0));
  if (space == Space::kHost) return {.host_bytes = results + sweep_bytes(shape, plan, space)};
  // With a GPU, the host holds only what is in staging memory: rows, this rank's share of a block's lists, and each
  // query's match with its count.
  const int64_t entries = plan.block_rows / ranks * most_matches + 2 * plan.block_rows;
  return {.host_bytes = results + plan_staging(shape, plan, space).bytes + entries * int64_t{sizeof(Neighbour)},
          .gpu_bytes = sweep_bytes(shape, plan, space)};
}

Retrieval retrieve(const Search& search, const RetrievalOptions& options) {
  require(
      options.matching != Matching::kPaired || (!search.same_set() && search.queries.rows() == search.gallery.rows()),
      "a paired search must have two separate sides of equal size");
  return Retriever(search, options).run();
}

}  // namespace throng
