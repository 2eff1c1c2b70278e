#include "eval/cluster/agreement.hpp"

#include <algorithm>

#include "core/random.hpp"
#include "data/sorting/record_sorter.hpp"

namespace throng {
namespace {

/// Sums of n log n are kept in these units, so that they are the same in any order and still fit 64 bits.
constexpr double kUnit = 0x1p-24;

int64_t n_log_n(int64_t n) { return n > 1 ? std::llrint(static_cast<double>(n) * std::log(n) / kUnit) : 0; }

/// Sums over a table that counts the rows for each group and each kind of member. A cell is one such count.
struct TableSums {
  int64_t rows = 0;
  int64_t groups = 0;
  int64_t largest_cells = 0;  ///< one of each group
  int64_t group_terms = 0;    ///< n log n of each group's rows
  int64_t cell_terms = 0;     ///< and of each cell's
};

/// The keys are (group, member), one for each row.
TableSums sum_sorted(RecordSorter& keys) {
  TableSums sums;
  SortKey last{};
  int64_t in_cell = 0;
  int64_t in_group = 0;
  int64_t largest_cell = 0;
  const auto end_cell = [&] {
    sums.cell_terms += n_log_n(in_cell);
    largest_cell = std::max(largest_cell, in_cell);
    in_group += std::exchange(in_cell, 0);
  };
  const auto end_group = [&] {
    sums.groups += in_group > 0 ? 1 : 0;
    sums.largest_cells += std::exchange(largest_cell, 0);
    sums.group_terms += n_log_n(in_group);
    sums.rows += std::exchange(in_group, 0);
  };
  keys.drain([&](const SortKey& key, Bytes) {
    if (key != last) end_cell();
    if (key[0] != last[0]) end_group();
    last = key;
    ++in_cell;
  });
  end_cell();
  end_group();
  return sums;
}

}  // namespace

Agreement measure_agreement(const RowStream& rows, const Assignments& assignments, int64_t memory_bytes,
                            const Path& scratch, const Communicator& ranks) {
  const auto tabulate = [&](bool by_cluster) {
    RoutedSorter sorter(ranks, memory_bytes, scratch);
    rows.for_each_round("Comparing with the labels", [&](Range round) {
      std::vector<int64_t> labels(round.size());
      rows.source().read_labels(round, labels);
      const std::vector<Assignment> assigned = assignments.read(round);
      for (int64_t i = 0; i < round.size(); ++i) {
        if (labels[i] < 0) continue;
        SortKey key{static_cast<uint64_t>(labels[i]), static_cast<uint64_t>(assigned[i].centroid)};
        if (by_cluster) std::swap(key[0], key[1]);
        sorter.send(split_mix(key[0]) % ranks.size(), key);
      }
      sorter.exchange();
    });
    TableSums sums = sum_sorted(sorter.arrived());
    for (int64_t* sum : {&sums.rows, &sums.groups, &sums.largest_cells, &sums.group_terms, &sums.cell_terms}) {
      *sum = ranks.all_reduce(*sum, Reduction::kSum);
    }
    return sums;
  };
  const TableSums clusters = tabulate(/*by_cluster=*/true);
  if (clusters.rows == 0) return {};
  const TableSums classes = tabulate(/*by_cluster=*/false);

  // These are entropies, each times the number of rows.
  const auto entropy = [&](int64_t terms) { return static_cast<double>(n_log_n(clusters.rows) - terms); };
  const double both = entropy(clusters.group_terms) + entropy(classes.group_terms);
  const double mutual = std::max(0.0, both - entropy(clusters.cell_terms));
  return {.rows = clusters.rows,
          .classes = classes.groups,
          .purity = static_cast<double>(clusters.largest_cells) / static_cast<double>(clusters.rows),
          .nmi = both > 0 ? 2 * mutual / both : 1};  // one cluster and one class agree
}

}  // namespace throng
