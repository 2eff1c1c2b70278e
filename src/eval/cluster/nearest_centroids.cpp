#include "eval/cluster/nearest_centroids.hpp"

#include <algorithm>
#include <numeric>

#include "comm/gather.hpp"

namespace throng {
namespace {

using kernels::Neighbour;

/// Makes the centroid the row's own if it is nearer, or as near with a lower number. The loser raises the bound.
void offer(int64_t centroid, double score, Assignment& row) {
  const bool wins = score > row.score || (score == row.score && centroid < row.centroid);
  row.bound = std::max(row.bound, wins ? row.score : score);
  if (!wins) return;
  row.centroid = centroid;
  row.score = score;
}

void offer_list(const std::vector<Neighbour>& lists, int64_t query, Assignment& row) {
  constexpr int64_t kLength = NearestCentroids::kListLength;
  for (const Neighbour& entry : std::span(lists).subspan(query * kLength, kLength)) {
    if (entry.key != Neighbour::kNobody) offer(entry.row(), entry.score, row);
  }
}

}  // namespace

int64_t NearestCentroids::set_centroids(CentroidShard& centroids) {
  const std::vector<uint8_t> moved = centroids.take_moved();
  has_moved_ = gather_rows(ranks_, moved);
  still_ = std::ranges::count(has_moved_, 0);

  std::vector<int64_t> order(moved.size());
  std::iota(order.begin(), order.end(), 0);
  const int64_t still_here = std::ssize(std::ranges::stable_partition(order, [&](int64_t i) { return moved[i] != 0; }));
  moved_places_ = {0, std::ssize(order) - still_here};
  still_places_ = {moved_places_.end, std::ssize(order)};
  search_.set_shard(centroids.values(), centroids.mine().begin, std::move(order));
  return std::ssize(has_moved_) - still_;
}

std::vector<Assignment> NearestCentroids::assign(const Buffer& rows, const std::vector<Assignment>& before) {
  const std::vector<Neighbour> lists = search_.find(rows, moved_places_);
  pairs_scored_ += static_cast<double>(rows.rows * (std::ssize(has_moved_) - still_));
  std::vector<Assignment> after(rows.rows);
  for (int64_t i = 0; i < rows.rows; ++i) offer_list(lists, i, after[i]);
  if (still_ == 0) return after;

  std::vector<int64_t> in_doubt;
  for (int64_t i = 0; i < rows.rows; ++i) {
    const bool own_stood_still = has_moved_[before[i].centroid] == 0;
    if (own_stood_still) offer(before[i].centroid, before[i].score, after[i]);
    if (own_stood_still || after[i].score > before[i].bound) {
      after[i].bound = std::max(after[i].bound, before[i].bound);
    } else {
      in_doubt.push_back(i);
    }
  }
  settle(rows, in_doubt, after);
  return after;
}

void NearestCentroids::settle(const Buffer& rows, const std::vector<int64_t>& in_doubt,
                              std::vector<Assignment>& assignments) {
  const int64_t row_bytes = rows.columns * size_of(rows.type);
  std::vector<std::byte> chosen(in_doubt.size() * row_bytes);
  for (size_t i = 0; i < in_doubt.size(); ++i) {
    std::copy_n(static_cast<const std::byte*>(rows.data) + in_doubt[i] * row_bytes, row_bytes, &chosen[i * row_bytes]);
  }
  const std::vector<Neighbour> lists =
      search_.find({chosen.data(), rows.type, std::ssize(in_doubt), rows.columns}, still_places_);
  pairs_scored_ += static_cast<double>(std::ssize(in_doubt) * still_);
  for (int64_t i = 0; i < std::ssize(in_doubt); ++i) offer_list(lists, i, assignments[in_doubt[i]]);
}

}  // namespace throng
