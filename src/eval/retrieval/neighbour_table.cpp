#include "eval/retrieval/neighbour_table.hpp"

#include <numeric>

#include "comm/gather.hpp"

namespace throng {
namespace {

/// The most lines that rank 0 receives at once.
constexpr int64_t kLinesInTurn = 1 << 17;

}  // namespace

NeighbourTable::NeighbourTable(const Path& path, const RowNames& queries, const RowNames& gallery,
                               const Communicator& ranks)
    : queries_(queries), gallery_(gallery), ranks_(ranks) {
  ranks.agree_on_root([&] {
    file_.emplace(path, std::initializer_list<CsvField>{"query", "rank", "name", "class", "score", "query_class",
                                                        "query_row", "row"});
  });
}

void NeighbourTable::write(const NeighbourLists& lists) {
  const Range mine = lists.queries;
  const Range block{ranks_.all_reduce<int64_t>(mine.empty() ? INT64_MAX : mine.begin, Reduction::kMin),
                    ranks_.all_reduce<int64_t>(mine.empty() ? 0 : mine.end, Reduction::kMax)};
  for (const Range turn : chunks(block, kLinesInTurn / std::max<int64_t>(lists.length, 1))) {
    std::string lines;
    ranks_.agree([&] { lines = lines_of(lists, mine.intersect(turn)); });
    const std::vector<char> all = gather_on_root(ranks_, std::vector<char>(lines.begin(), lines.end()));
    if (file_) file_->add_rows({all.data(), all.size()});
  }
}

std::string NeighbourTable::lines_of(const NeighbourLists& lists, Range queries) const {
  std::string lines;
  if (queries.empty()) return lines;
  std::vector<int64_t> query_rows(queries.size());
  std::iota(query_rows.begin(), query_rows.end(), queries.begin);
  const std::vector<RowName> query_names = queries_.look_up(query_rows);
  const int64_t first = (queries.begin - lists.queries.begin) * lists.length;
  const auto ids = std::span(lists.ids).subspan(first, queries.size() * lists.length);
  const std::vector<RowName> names = gallery_.look_up(ids);
  for (int64_t at = 0; at < std::ssize(ids); ++at) {
    if (ids[at] < 0) continue;
    const int64_t query = at / lists.length;
    lines += csv_row({query_names[query].name, at % lists.length + 1, names[at].name, names[at].class_name,
                      lists.scores[first + at], query_names[query].class_name, query_rows[query], ids[at]});
  }
  return lines;
}

void NeighbourTable::finish() {
  ranks_.agree_on_root([this] { file_->close(); });
}

}  // namespace throng
