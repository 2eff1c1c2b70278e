#include "eval/audit/copies.hpp"

#include <fmt/format.h>

namespace throng::audit {
namespace {

/// A near copy's distance, 1 - cosine, as a share of the median distance to the last of an image's Hits. That one
/// is no copy even in a set where every image has a few.
constexpr double kCopyDistance = 0.06;
/// Above this, two embeddings differ by rounding alone.
constexpr double kSamePicture = 0.99995;

/// The lowest of a group stays.
uint64_t place_in_group(const ImageFacts& image, const Fit& fit, const LabelCheck& labels) {
  const bool is_unchecked = std::isnan(fit.own);
  return uint64_t{labels.is_in_doubt(fit)} << 62 | uint64_t{is_unchecked} << 61 |
         static_cast<uint64_t>(image.source_row);
}

/// The nearest copy that has a better right to stay than the image at `row`, unless that has an exact one.
Hit better_copy(const EmbeddedSet& set, const LabelCheck& labels, const Threshold& threshold, int64_t row,
                const Hits& hits) {
  if (!hits.front() || !threshold.is_reached_by(hits.front().cosine)) return {};
  const ImageFacts image = set.images[row];
  const uint64_t place = place_in_group(image, labels.fits[row], labels);
  Hit better;
  for (const Hit& hit : hits) {
    if (!hit || !threshold.is_reached_by(hit.cosine)) break;
    const ImageFacts other = set.images[hit.row];
    if (place_in_group(other, labels.fits[hit.row], labels) > place) continue;
    if (other.content == image.content) return {};
    if (!better) better = hit;
  }
  return better;
}

Threshold copy_threshold(const Table<Hits>& neighbours, std::optional<double> given, const Workspace& workspace) {
  ScoreDistribution nearest;
  ScoreDistribution different;
  neighbours.for_each(neighbours.mine(), [&](int64_t /*row*/, const Hits& hits) {
    if (hits.front()) nearest.add(hits.front().cosine);
    const auto last = std::ranges::find_if(hits.rbegin(), hits.rend(), &Hit::operator bool);
    if (last != hits.rend() && last->cosine < kSamePicture) different.add(last->cosine);
  });
  nearest.sum_over(workspace.ranks);
  different.sum_over(workspace.ranks);
  Threshold threshold{.name = "duplicate",
                      .meaning = "a cosine between two images from",
                      .reason = "the model tells too few of the images apart",
                      .scores = {.axis = "Cosine with the nearest other image"}};
  if (2 * different.count() > neighbours.size()) {
    const double median = different.quantile(0.5);
    threshold.value = 1 - kCopyDistance * (1 - median);
    threshold.reason = fmt::format("{:g}% of the usual distance to the sixth nearest image, whose cosine is {:.3f}",
                                   100 * kCopyDistance, median);
  }
  threshold.settle(given);
  threshold.show("images", nearest);
  return threshold;
}

}  // namespace

void find_exact_copies(const EmbeddedSet& set, const LabelCheck& labels, const Workspace& workspace,
                       Findings& findings) {
  RoutedSorter by_content(workspace.ranks, workspace.memory.stage_bytes(), workspace.new_path());
  workspace.in_step(set.images.mine(), [&](Range slab) {
    const std::vector<Fit> fits = labels.fits[slab];
    set.images.for_each(slab, [&](int64_t row, const ImageFacts& image) {
      const SortKey key{image.content.low, image.content.high, place_in_group(image, fits[row - slab.begin], labels)};
      by_content.send(image.content.high % workspace.ranks.size(), key, {bytes_of(row)});
    });
    by_content.exchange();
  });

  struct Copy {
    int64_t row;
    int64_t original;
  };
  Table<Copy> copies = workspace.new_table<Copy>();
  std::optional<ContentHash> content;
  int64_t original = -1;
  by_content.arrived().drain([&](const SortKey& key, Bytes record) {
    const auto row = take_front<int64_t>(record);
    if (content == ContentHash{key[0], key[1]}) return copies.push_back({row, original});
    content = {key[0], key[1]};
    original = row;
  });
  copies.seal();
  workspace.in_step(copies.mine(), [&](Range slab) {
    for (const Copy& copy : copies[slab]) {
      findings.add({Kind::kDuplicate, Action::kDrop, Subject::image(set, copy.row), Subject::image(set, copy.original),
                    /*score=*/1, /*is_exact=*/true});
    }
    findings.exchange();
  });
}

Threshold find_near_copies(const EmbeddedSet& set, const LabelCheck& labels, std::optional<double> given,
                           const Workspace& workspace, Findings& findings) {
  const Table<Hits> neighbours = workspace.nearest(set.embeddings, set.embeddings);
  Threshold threshold = copy_threshold(neighbours, given, workspace);
  workspace.in_step(neighbours.mine(), [&](Range slab) {
    neighbours.for_each(slab, [&](int64_t row, const Hits& hits) {
      if (const Hit copy = better_copy(set, labels, threshold, row, hits)) {
        findings.add(
            {Kind::kDuplicate, Action::kDrop, Subject::image(set, row), Subject::image(set, copy.row), copy.cosine});
      }
    });
    findings.exchange();
  });
  return threshold;
}

std::optional<Threshold> find_shared_images(const EmbeddedSet& set, const EmbeddedSet& other,
                                            const Threshold& within_set, const Workspace& workspace,
                                            Findings& findings) {
  const Table<Hits> neighbours = workspace.nearest(set.embeddings, other.embeddings);
  std::optional<Threshold> own;
  if (!within_set.value) {
    own = copy_threshold(neighbours, std::nullopt, workspace);
    own->against = other.source.name;
  }
  const Threshold& threshold = own ? *own : within_set;
  workspace.in_step(neighbours.mine(), [&](Range slab) {
    neighbours.for_each(slab, [&](int64_t row, const Hits& hits) {
      const Hit& copy = hits.front();
      if (!copy || (copy.cosine < kSamePicture && !threshold.is_reached_by(copy.cosine))) return;
      const bool is_exact = set.images[row].content == other.images[copy.row].content;
      if (!is_exact && !threshold.is_reached_by(copy.cosine)) return;
      findings.add({Kind::kOverlap, Action::kDrop, Subject::image(set, row), Subject::image(other, copy.row),
                    is_exact ? 1 : copy.cosine, is_exact});
    });
    findings.exchange();
  });
  return own;
}

}  // namespace throng::audit
