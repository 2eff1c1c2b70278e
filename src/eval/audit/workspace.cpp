#include "eval/audit/workspace.hpp"

#include "search/retrieval.hpp"

namespace throng::audit {
namespace {

struct HitsOfQuery {
  int64_t query;
  Hits hits;
};

std::vector<HitsOfQuery> hits_in(const NeighbourLists& lists) {
  std::vector<HitsOfQuery> all;
  for (int64_t i = 0; i < lists.queries.size(); ++i) {
    auto next = all.emplace_back(HitsOfQuery{lists.queries.begin + i}).hits.begin();
    for (int64_t at = i * lists.length; at < (i + 1) * lists.length; ++at) {
      // Only a row of zeros, as of a class without images, scores exactly 0.
      if (lists.scores[at] != 0) *next++ = {lists.ids[at], lists.scores[at]};
    }
  }
  return all;
}

}  // namespace

Table<Hits> Workspace::nearest(const VectorTable& queries, const VectorTable& gallery) const {
  Table<Hits> table = new_table<Hits>();
  int64_t next = queries.stored().mine().begin;
  const auto take = [&](const NeighbourLists& lists) {
    std::vector<int64_t> bytes_for(ranks.size());
    for (int rank = 0; rank < ranks.size(); ++rank) {
      bytes_for[rank] = lists.queries.intersect(queries.stored().part(rank)).size() * sizeof(HitsOfQuery);
    }
    const std::vector<HitsOfQuery> outgoing = hits_in(lists);
    std::vector<std::byte> incoming;
    ranks.all_to_all(std::as_bytes(std::span(outgoing)), bytes_for, incoming);
    for (Bytes rest = incoming; !rest.empty();) {
      const auto [query, hits] = take_front<HitsOfQuery>(rest);
      require(query == next++, "a search must give its lists in the order of the queries and the ranks");
      table.push_back(hits);
    }
  };
  const Search search{queries, gallery, ranks, device, collectives};
  const int64_t room = device.space == Space::kHost ? memory.stage_bytes() : memory.gpu_bytes;
  if (list_length(search, 1) > 0) {
    retrieve(search, {.sweep = {.cosine = false, .room_bytes = room}, .k = std::tuple_size_v<Hits>, .take = take});
  }
  for (; next < queries.stored().mine().end; ++next) table.push_back({});
  table.seal();
  return table;
}

void Workspace::in_step(Range rows, const std::function<void(Range)>& work) const {
  const int64_t most = ranks.all_reduce(rows.size(), Reduction::kMax);
  for (const Range slab : chunks({0, most}, kSlabRows)) {
    const Range here = slab.shifted(rows.begin).intersect(rows);
    work(here.empty() ? Range{rows.end, rows.end} : here);
  }
}

}  // namespace throng::audit
