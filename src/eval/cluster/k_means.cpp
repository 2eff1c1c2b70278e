#include "eval/cluster/k_means.hpp"

#include <fmt/format.h>

#include <numeric>

#include "eval/cluster/fixed_point.hpp"
#include "eval/cluster/splitting.hpp"

namespace throng {

KMeans::KMeans(const RowStream& rows, CentroidShard& centroids, const ResidentPlan& plan, const Path& scratch,
               const Communicator& ranks, const Device& device, Collectives& collectives)
    : rows_(rows),
      centroids_(centroids),
      ranks_(ranks),
      nearest_(plan, ranks, device, collectives),
      assignments_(rows.share().begin, fmt::format("{}.{}", scratch.string(), ranks.rank())),
      mail_(ranks, centroids.total()) {}

bool KMeans::run(int64_t most_iterations, const std::function<void(const Iteration&)>& report) {
  for (int64_t number = 0; number <= most_iterations; ++number) {
    Iteration iteration{.number = number};
    if (number > 0) {
      centroids_.move_to_means();
      iteration.splits = split_for_empty_clusters(rows_, assignments_, ranks_, mail_, centroids_);
    }
    iteration.moved_centroids = nearest_.set_centroids(centroids_);
    if (iteration.moved_centroids == 0) return true;
    assign_rows(iteration);
    report(iteration);
    if (iteration.moved_rows == 0 && iteration.empty_clusters == 0) return true;
  }
  return false;
}

void KMeans::assign_rows(Iteration& iteration) {
  int64_t scores = 0;  // in fixed point
  int64_t moved = 0;
  assignments_.begin_pass();
  rows_.for_each_round(fmt::format("Iteration {}", iteration.number), [&](Range round) {
    const Buffer values = rows_.read(round);
    const std::vector<Assignment> before = assignments_.read(round);
    const std::vector<Assignment> after = nearest_.assign(values, before);
    assignments_.append(after);
    moved += move_rows(values, before, after);
    for (const Assignment& each : after) scores += to_fixed(each.score);
  });
  assignments_.end_pass();

  const auto rows = static_cast<double>(rows_.source().rows());
  int64_t squares = 0;  // of the sizes, over the rows, in fixed point
  for (const int64_t size : centroids_.sizes()) squares += to_fixed(static_cast<double>(size) / rows * size);
  const auto total = [this](int64_t mine) { return ranks_.all_reduce(mine, Reduction::kSum); };
  iteration.objective = from_fixed(total(scores)) / rows;
  iteration.moved_rows = total(moved);
  iteration.empty_clusters = total(std::ranges::count(centroids_.sizes(), 0));
  iteration.imbalance = from_fixed(total(squares)) / rows * static_cast<double>(centroids_.total());
}

int64_t KMeans::move_rows(const Buffer& values, const std::vector<Assignment>& before,
                          const std::vector<Assignment>& after) {
  constexpr int64_t kJoins = 1;
  constexpr int64_t kLeaves = -1;
  std::vector<int32_t> direction(values.columns);
  const std::span<std::byte> direction_bytes = std::as_writable_bytes(std::span(direction));
  int64_t moved = 0;
  for (int64_t i = 0; i < values.rows; ++i) {
    if (after[i].centroid == before[i].centroid) continue;
    ++moved;
    fix_direction(values.slice({i, i + 1}), direction);
    mail_.send(after[i].centroid, {bytes_of(kJoins), direction_bytes});
    if (before[i].centroid != Assignment::kNone) mail_.send(before[i].centroid, {bytes_of(kLeaves), direction_bytes});
  }
  mail_.deliver(sizeof(kJoins) + direction_bytes.size(), [&](int64_t centroid, Bytes record) {
    const auto sign = take_front<int64_t>(record);
    std::ranges::copy(record, direction_bytes.begin());
    centroids_.count_row(centroid, direction, sign);
  });
  return moved;
}

double KMeans::full_passes() const {
  const std::vector<double> pairs = ranks_.all_gather(nearest_.pairs_scored());
  return std::accumulate(pairs.begin(), pairs.end(), 0.0) / static_cast<double>(rows_.source().rows()) /
         static_cast<double>(centroids_.total());
}

}  // namespace throng
