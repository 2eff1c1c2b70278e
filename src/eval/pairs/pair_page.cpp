#include "eval/pairs/pair_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "comm/gather.hpp"
#include "eval/pages/page.hpp"

namespace throng {
namespace {

constexpr int kBins = 60;

/// The matches with the lowest cosines, or the mismatches with the highest. The worst come first, and of ties the
/// earlier.
std::vector<int64_t> worst_pairs(const ScoredPairs& scored, bool same, int64_t count) {
  std::vector<int64_t> pairs;
  for (int64_t pair = 0; pair < std::ssize(scored.distances); ++pair) {
    if (scored.set.list().same[pair] == same) pairs.push_back(pair);
  }
  count = std::min(count, std::ssize(pairs));
  std::ranges::partial_sort(pairs, pairs.begin() + count, {}, [&](int64_t pair) {
    return std::pair(same ? -scored.distances[pair] : scored.distances[pair], pair);
  });
  pairs.resize(count);
  return pairs;
}

/// The thumbnails of the images of `pairs`, by image. They are empty except on rank 0. Collective.
std::map<int64_t, std::string> gather_thumbnails(const PairSet& set, const std::vector<int64_t>& pairs,
                                                 const Communicator& ranks) {
  std::map<int64_t, std::string> thumbnails;
  for (const int64_t pair : pairs) {
    for (const int64_t image : set.list().pairs[pair]) thumbnails.try_emplace(image);
  }
  std::vector<char> bytes;
  std::vector<int64_t> sizes;
  for (const auto& [image, unused] : thumbnails) {
    if (!set.my_images().contains(image)) continue;
    const std::string thumbnail = make_thumbnail(set.encoded(image));
    bytes.insert(bytes.end(), thumbnail.begin(), thumbnail.end());
    sizes.push_back(std::ssize(thumbnail));
  }
  // The ranks' shares ascend, so what arrives is in the map's order.
  bytes = gather_on_root(ranks, bytes);
  auto entry = thumbnails.begin();
  for (const char* next = bytes.data(); const int64_t size : gather_on_root(ranks, sizes)) {
    (entry++)->second.assign(next, size);
    next += size;
  }
  return thumbnails;
}

int64_t count_wrong(const ScoredPairs& scored, bool same) {
  int64_t wrong = 0;
  for (int64_t pair = 0; pair < std::ssize(scored.distances); ++pair) {
    wrong += scored.set.list().same[pair] == same && scored.is_wrong(pair);
  }
  return wrong;
}

/// As a cosine. Where each fold has its own, their mean.
double shown_threshold(const ScoredPairs& scored) {
  const RateResult* rate = scored.judging_rate();
  return cosine_at(rate != nullptr ? rate->point->threshold : scored.accuracy.threshold);
}

Histogram histogram_of(const ScoredPairs& scored) {
  // The axis covers the scores and the threshold, in whole tenths.
  const double threshold = shown_threshold(scored);
  const auto [nearest, farthest] = std::ranges::minmax(scored.distances);
  const double low = std::min(std::floor(10 * std::min(cosine_at(farthest), threshold)) / 10, 0.9);
  const double high = std::max(std::ceil(10 * std::max(cosine_at(nearest), threshold)) / 10, low + 0.1);
  Histogram histogram{.axis = "cosine",
                      .low = low,
                      .high = high,
                      .series = {{"matches", std::vector<double>(kBins)}, {"mismatches", std::vector<double>(kBins)}},
                      .threshold = threshold};
  for (size_t pair = 0; pair < scored.distances.size(); ++pair) {
    const auto bin = static_cast<int>((cosine_at(scored.distances[pair]) - low) / (high - low) * kBins);
    ++histogram.series[scored.set.list().same[pair] ? 0 : 1].counts[std::clamp(bin, 0, kBins - 1)];
  }
  return histogram;
}

void add_summary(const std::vector<ScoredPairs>& sets, Page& page) {
  std::vector<std::vector<std::string>> rows{
      {"Set", "Pairs", "Ten-fold accuracy", "Judged at", "Threshold (cosine)", "False rejects", "False accepts"}};
  for (const ScoredPairs& scored : sets) {
    const RateResult* rate = scored.judging_rate();
    rows.push_back({scored.name, std::to_string(scored.distances.size()), fmt::format("{:.4f}", scored.accuracy.mean),
                    rate != nullptr ? fmt::format("FAR {:g}", rate->far) : "each fold's threshold",
                    fmt::format("{:.4f}", shown_threshold(scored)), std::to_string(count_wrong(scored, true)),
                    std::to_string(count_wrong(scored, false))});
  }
  page.table(rows);
}

void add_scores(const ScoredPairs& scored, Page& page) {
  page.heading(scored.name);
  for (const auto& [far, point] : scored.rates) {
    if (point) {
      page.paragraph(fmt::format("At a FAR of {:g} the TAR is {:.4f}, accepting cosines above {:.6f}.", far, point->tar,
                                 cosine_at(point->threshold)));
    } else {
      page.warning(fmt::format("This set cannot measure a FAR of {:g}: {}.", far,
                               why_not_measurable(far, scored.set.list().same)));
    }
  }
  if (scored.judging_rate() == nullptr) {
    const auto [nearest, farthest] = std::ranges::minmax(scored.accuracy.thresholds);
    page.paragraph(fmt::format(
        "A pair is accepted if its cosine is above its fold's threshold, which is the best one on the other folds. "
        "These go from {:.3f} to {:.3f}, and the line marks their mean.",
        cosine_at(farthest), cosine_at(nearest)));
  }
  page.histogram(histogram_of(scored));
}

void add_worst(const ScoredPairs& scored, bool same, int64_t count, const Communicator& ranks, Page& page) {
  const std::vector<int64_t> pairs = worst_pairs(scored, same, count);
  if (pairs.empty()) return;
  const std::map<int64_t, std::string> thumbnails = gather_thumbnails(scored.set, pairs, ranks);
  const PairList& list = scored.set.list();
  page.heading(scored.name + (same ? ": matches with the lowest cosines" : ": mismatches with the highest cosines"));
  page.paragraph(fmt::format("The worst {} of {} pairs that the list calls {}. {} in all: {}.", pairs.size(),
                             std::ranges::count(list.same, same), same ? "the same" : "different",
                             same ? "False rejects" : "False accepts", count_wrong(scored, same)));
  for (const int64_t pair : pairs) {
    PictureGroup group{.stands_out = scored.is_wrong(pair)};
    for (const int64_t image : list.pairs[pair]) group.pictures.push_back({thumbnails.at(image), list.names[image]});
    page.add({fmt::format("{:.4f}, {} {}, fold {}", cosine_at(scored.distances[pair]), !scored.is_wrong(pair),
                          scored.is_accepted(pair) ? "accept" : "reject", scored.fold_of_pair(pair) + 1),
              {group}});
  }
}

}  // namespace

std::string pair_page(const std::string& model, const std::vector<ScoredPairs>& sets, int64_t worst,
                      const Communicator& ranks) {
  Page page("Verification with " + model);
  add_summary(sets, page);
  for (const ScoredPairs& scored : sets) {
    add_scores(scored, page);
    for (const bool same : {true, false}) add_worst(scored, same, worst, ranks, page);
  }
  return ranks.is_root() ? page.html() : "";
}

}  // namespace throng
