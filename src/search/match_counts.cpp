#include "search/match_counts.hpp"

namespace throng {
namespace {

constexpr int64_t kLabelsInRead = 1 << 16;

struct LabelsAndCameras {
  std::vector<int64_t> labels;
  std::vector<int64_t> cameras;

  LabelsAndCameras(const Embeddings& side, Range rows)
      : labels(rows.size()), cameras(side.has_cameras() ? rows.size() : 0) {
    side.read_labels(rows, labels);
    if (side.has_cameras()) side.read_cameras(rows, cameras);
  }
};

}  // namespace

MatchCounter::MatchCounter(std::span<const int64_t> labels, std::span<const int64_t> cameras)
    : labels_(labels), cameras_(cameras) {
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] < 0) continue;
    of_label_[labels[i]] = 0;
    if (!cameras.empty() && cameras[i] != kNoCamera) of_label_and_camera_[{labels[i], cameras[i]}] = 0;
  }
}

void MatchCounter::add_gallery_rows(std::span<const int64_t> labels, std::span<const int64_t> cameras) {
  for (size_t j = 0; j < labels.size(); ++j) {
    const auto of_label = of_label_.find(labels[j]);
    if (of_label == of_label_.end()) continue;
    ++of_label->second;
    if (cameras.empty()) continue;
    const auto of_both = of_label_and_camera_.find({labels[j], cameras[j]});
    if (of_both != of_label_and_camera_.end()) ++of_both->second;
  }
}

MatchCounts MatchCounter::counts(Range own_rows) const {
  MatchCounts counts{std::vector<int64_t>(labels_.size())};
  for (int64_t i = 0; i < std::ssize(labels_); ++i) {
    if (labels_[i] < 0) continue;
    const int64_t itself = own_rows.contains(i) ? 1 : 0;
    const bool has_camera = !cameras_.empty() && cameras_[i] != kNoCamera;
    const int64_t same_camera = has_camera ? of_label_and_camera_.at({labels_[i], cameras_[i]}) - itself : 0;
    counts.valid[i] = of_label_.at(labels_[i]) - itself - same_camera;
    counts.same_camera += same_camera;
  }
  return counts;
}

MatchCounts count_matches(const Search& search) {
  MatchCounts counts;
  search.ranks.agree([&] {
    const LabelsAndCameras queries(search.queries, {0, search.queries.rows()});
    MatchCounter counter(queries.labels, queries.cameras);
    for (const Range rows : chunks(search.shard(), kLabelsInRead)) {
      const LabelsAndCameras gallery(search.gallery, rows);
      counter.add_gallery_rows(gallery.labels, gallery.cameras);
    }
    counts = counter.counts(search.same_set() ? search.shard() : Range{});
  });
  search.ranks.all_reduce(host_buffer(counts.valid), Reduction::kSum);
  counts.same_camera = search.ranks.all_reduce(counts.same_camera, Reduction::kSum);
  return counts;
}

}  // namespace throng
