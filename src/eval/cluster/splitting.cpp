#include "eval/cluster/splitting.hpp"

#include <algorithm>
#include <tuple>

#include "comm/gather.hpp"
#include "eval/cluster/fixed_point.hpp"

namespace throng {
namespace {

/// A row whose cosine reaches this lies on its centroid, for all that fp32 centroids can tell.
constexpr double kOnCentroid = 1 - 1e-9;
/// How far the new centroid lies from the donor's, as a part of the way to the worst row.
constexpr double kStep = 1.0 / 32;

struct ScoredRow {
  double score = HUGE_VAL;
  int64_t row = 0;
};

struct Donor {
  int64_t size;
  int64_t centroid;
  int64_t worst_row;
};

/// [this rank's centroids] The row of each cluster that scores least; of several, the first.
std::vector<ScoredRow> worst_rows(const RowStream& rows, const Assignments& assignments, CentroidMail& mail,
                                  Range centroids) {
  std::vector<ScoredRow> worst(centroids.size());
  rows.for_each_round("Finding clusters to split", [&](Range round) {
    int64_t row = round.begin;
    for (const Assignment& each : assignments.read(round)) {
      mail.send(each.centroid, {bytes_of(ScoredRow{each.score, row++})});
    }
    mail.deliver(sizeof(ScoredRow), [&](int64_t centroid, Bytes record) {
      const auto offered = take_front<ScoredRow>(record);
      ScoredRow& kept = worst[centroid - centroids.begin];
      if (std::tie(offered.score, offered.row) < std::tie(kept.score, kept.row)) kept = offered;
    });
  });
  return worst;
}

/// Keeps at most `count`, the largest first.
void keep_largest(std::vector<Donor>& donors, size_t count) {
  std::ranges::sort(donors, {}, [](const Donor& donor) { return std::pair(-donor.size, donor.centroid); });
  donors.resize(std::min(donors.size(), count));
}

std::vector<Donor> choose_donors(const std::vector<ScoredRow>& worst, const CentroidShard& centroids, size_t count,
                                 const Communicator& ranks) {
  std::vector<Donor> donors;
  for (int64_t i = 0; i < centroids.mine().size(); ++i) {
    const int64_t size = centroids.sizes()[i];
    if (size > 1 && worst[i].score < kOnCentroid) donors.push_back({size, centroids.mine().begin + i, worst[i].row});
  }
  keep_largest(donors, count);
  donors = gather_rows(ranks, donors);
  keep_largest(donors, count);
  return donors;
}

}  // namespace

int64_t split_for_empty_clusters(const RowStream& rows, const Assignments& assignments, const Communicator& ranks,
                                 CentroidMail& mail, CentroidShard& centroids) {
  std::vector<int64_t> empty;
  for (int64_t i = 0; i < centroids.mine().size(); ++i) {
    if (centroids.sizes()[i] == 0) empty.push_back(centroids.mine().begin + i);
  }
  empty = gather_rows(ranks, empty);
  if (empty.empty()) return 0;
  const std::vector<Donor> donors =
      choose_donors(worst_rows(rows, assignments, mail, centroids.mine()), centroids, empty.size(), ranks);

  std::vector<double> beside(rows.source().dimensions());
  const std::span<std::byte> beside_bytes = std::as_writable_bytes(std::span(beside));
  for (const Range round : chunks({0, std::ssize(donors)}, rows.round_rows())) {
    std::vector<int64_t> splits;  // whose donors are this rank's
    std::vector<int64_t> worst;
    for (int64_t split = round.begin; split < round.end; ++split) {
      if (!centroids.mine().contains(donors[split].centroid)) continue;
      splits.push_back(split);
      worst.push_back(donors[split].worst_row);
    }
    rows.read_directions(worst, [&](size_t index, std::span<const int32_t> direction) {
      const std::span<const float> donor = centroids.value_of(donors[splits[index]].centroid);
      for (size_t i = 0; i < beside.size(); ++i) beside[i] = donor[i] + kStep * (from_fixed(direction[i]) - donor[i]);
      mail.send(empty[splits[index]], {beside_bytes});
    });
    mail.deliver(beside_bytes.size(), [&](int64_t centroid, Bytes record) {
      std::ranges::copy(record, beside_bytes.begin());
      centroids.place(centroid, host_buffer(beside));
    });
  }
  return std::ssize(donors);
}

}  // namespace throng
