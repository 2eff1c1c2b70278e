#include "search/retrieval.hpp"

#include <limits>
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

Array make_lists(const Device& device, int64_t rows, int64_t length) {
  return {device, DType::kInt64, rows, 2 * length};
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
        sweep_(search, options.sweep, (length_ + 1) * kBytesPerEntry, search.queries.rows() * kBytesPerResult),
        lists_(make_lists(search.device, sweep_.plan().block_rows, length_)),
        received_(make_lists(search.device, sweep_.plan().block_rows, std::max<int64_t>(length_, 1))),
        matches_(make_lists(search.device, sweep_.plan().block_rows, 1)),
        ahead_(search.device, DType::kInt64, sweep_.plan().block_rows) {}

  Retrieval run() {
    if (options_.note_long_lists && length_ > std::max(options_.k, kLongList)) options_.note_long_lists(length_);
    if (options_.matching == Matching::kPaired) score_pairs();
    Progress progress("Searching", search_.queries.rows());
    for (const Range block : sweep_.blocks()) {
      options_.may_break();
      const kernels::Rows& queries = sweep_.load_block(block);
      if (options_.matching != Matching::kNone) find_matches(queries);
      collect(block);
      if (options_.matching != Matching::kNone) finish_ranks(block);
      if (length_ > 0) finish_lists(block);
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
    if (options_.matching == Matching::kPaired) return copy(as_lists(pairs_, 1).slice(queries.range()), matches);
    kernels::clear_lists(matches_);
    sweep_.for_each_segment([&](const kernels::Rows& segment) {
      kernels::collect_best_matches(queries, segment, search_.same_set(), matches);
    });
    const int64_t share = sweep_.share_of(queries.range(), 0).size();
    const Buffer mine = received_.reshaped(share, 2);
    const Buffer merged = merge_across_ranks(queries.range(), matches_);
    copy(merged, mine.first(merged.rows));
    sweep_.complete(sweep_.collectives().all_gather(mine, matches_.first(share * search_.ranks.size())));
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
    sweep_.complete(sweep_.collectives().exchange(transfers));
    for (int peer = 0; peer < search_.ranks.size(); ++peer) {
      if (peer != me) kernels::merge_lists(arrivals.slice(senders[peer]), mine);
    }
    return mine;
  }

  void finish_ranks(Range block) {
    sweep_.complete(sweep_.collectives().all_reduce(ahead_.first(block.size()), Reduction::kSum));
    const std::vector<int64_t> ahead = to_vector<int64_t>(ahead_.first(block.size()));
    const std::vector<Neighbour> matches = download(matches_.first(block.size()));
    for (size_t i = 0; i < ahead.size(); ++i) result_.ranks.push_back(matches[i].matches() ? ahead[i] : -1);
  }

  void finish_lists(Range block) {
    const Buffer merged = merge_across_ranks(block, lists_);
    kernels::sort_lists(merged);
    const std::vector<Neighbour> entries = download(merged);
    const Range queries = sweep_.share_of(block, search_.ranks.rank()).shifted(block.begin);
    if (!match_counts_.empty()) measure_precision(queries, entries);
    if (!options_.take) return;
    NeighbourLists lists{queries, list_length(search_, options_.k)};
    for (int64_t i = 0; i < queries.size(); ++i) {
      for (const Neighbour& entry : std::span(entries).subspan(i * length_, lists.length)) {
        lists.ids.push_back(entry.row());
        lists.scores.push_back(entry.score);
      }
    }
    options_.take(lists);
  }

  void measure_precision(Range queries, const std::vector<Neighbour>& entries) {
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
  Array lists_;                   ///< [block rows, 2 x length] int64: each query's neighbours in this rank's shard
  Array received_;                ///< [block rows, 2 x length] int64: the lists that other ranks send
  Array matches_;                 ///< [block rows, 2] int64: each query's best match, as a list of length 1
  Array ahead_;                   ///< [block rows] int64: how many gallery rows beat that match
  std::vector<Neighbour> pairs_;  ///< [queries] when paired, the entry of each query's partner
  Array gallery_matches_;         ///< [shard rows, 2] int64: the same entries, for this rank's gallery rows
  Array ahead_of_gallery_;        ///< [shard rows] int64: how many queries beat each of those
  Retrieval result_;
};

}  // namespace

int64_t list_length(const Search& search, int64_t k) {
  return std::min(k, search.gallery.rows() - (search.same_set() ? 1 : 0));
}

int64_t self_search_host_bytes(int64_t rows, int64_t dimensions, int64_t most_matches, int ranks, Space space) {
  const SweepShape shape{rows, rows, dimensions, DType::kFloat32, ranks, (most_matches + 1) * kBytesPerEntry};
  const SweepPlan plan = plan_sweep(shape, space, std::numeric_limits<int64_t>::max());
  const int64_t results = rows * kBytesPerResult;
  if (space == Space::kHost) return results + sweep_bytes(shape, plan);
  // With a GPU, the host holds only the rows in staging memory, and this rank's share of a block's lists.
  return results + staged_rows(dimensions) * dimensions * size_of(shape.type) +
         plan.block_rows / ranks * most_matches * int64_t{sizeof(Neighbour)};
}

Retrieval retrieve(const Search& search, const RetrievalOptions& options) {
  require(
      options.matching != Matching::kPaired || (!search.same_set() && search.queries.rows() == search.gallery.rows()),
      "a paired search must have two separate sides of equal size");
  return Retriever(search, options).run();
}

}  // namespace throng
