#include "eval/audit/twins.hpp"

#include <fmt/format.h>

#include <cmath>

namespace throng::audit {
namespace {

/// Each threshold lies this far on the way from the likeness of strangers to that of one identity.
constexpr double kListedFrom = 2.0 / 3;
constexpr double kMergedFrom = 0.9;
constexpr double kSharedFrom = 0.5;
/// The likeness of smaller classes is too uncertain for a merge that nobody has looked at.
constexpr int64_t kFewestMergedImages = 5;
constexpr int64_t kFewestClasses = 4;

/// Of each class's likeness with the class at `place` in its list. Collective.
ScoreDistribution likenesses(const Table<Hits>& nearest, size_t place, const Workspace& workspace) {
  ScoreDistribution distribution;
  nearest.for_each(nearest.mine(), [&](int64_t /*label*/, const Hits& hits) {
    if (hits[place]) distribution.add(hits[place].cosine);
  });
  distribution.sum_over(workspace.ranks);
  return distribution;
}

/// The usual likeness with the second nearest class, which is a stranger even if every class has a twin. NaN if there
/// are too few. Collective.
double near_stranger(const Table<Hits>& nearest, const Workspace& workspace) {
  const ScoreDistribution seconds = likenesses(nearest, 1, workspace);
  return seconds.count() >= kFewestClasses ? seconds.quantile(0.5) : NAN;
}

Threshold likeness_threshold(std::string name, double share, double stranger, double same_identity,
                             std::optional<double> given) {
  Threshold threshold{.name = std::move(name),
                      .meaning = "a likeness between two classes from",
                      .scores = {.axis = "Likeness with the nearest class"}};
  if (std::isnan(stranger)) {
    threshold.reason = "there are too few classes to tell twins from strangers";
  } else if (stranger > same_identity - ScoreDistribution::kResolution) {
    threshold.reason = fmt::format("the model finds strangers as alike, at {:.3f}, as one identity, at {:.3f}",
                                   stranger, same_identity);
  } else {
    threshold.value = stranger + share * (same_identity - stranger);
    threshold.reason = fmt::format("{:.0f}% of the way from a near stranger's {:.3f} to one identity's {:.3f}",
                                   100 * share, stranger, same_identity);
  }
  threshold.settle(given);
  return threshold;
}

}  // namespace

TwinSearch::TwinSearch(const EmbeddedSet& set, const Table<uint8_t>& trusted, const Workspace& workspace)
    : set_(set),
      workspace_(workspace),
      means_(scaled_means(set, &trusted, workspace)),
      nearest_(workspace.nearest(means_.vectors, means_.vectors)) {}

/// The smaller class joins the larger, or else the later one the earlier.
Finding TwinSearch::twin_finding(int64_t label, const Hit& twin, bool may_merge) const {
  const auto standing = [&](int64_t of) { return std::pair(set_.classes[of].size(), -of); };
  const auto [joins, stays] = std::ranges::minmax({label, twin.row}, {}, standing);
  const bool merges = may_merge && std::min(means_.members[joins], means_.members[stays]) >= kFewestMergedImages;
  return {Kind::kTwinClasses, merges ? Action::kMerge : Action::kKeep, {&set_, joins}, {&set_, stays}, twin.cosine};
}

std::vector<Threshold> TwinSearch::find_twins(const GivenThresholds& given, Findings& findings) const {
  const double stranger = near_stranger(nearest_, workspace_);
  Threshold listed = likeness_threshold("twins", kListedFrom, stranger, 1, given.twins);
  listed.show("classes", likenesses(nearest_, 0, workspace_));
  const Threshold merged = likeness_threshold("merge", kMergedFrom, stranger, 1, given.merge);
  workspace_.in_step(nearest_.mine(), [&](Range slab) {
    nearest_.for_each(slab, [&](int64_t label, const Hits& hits) {
      for (const Hit& twin : hits) {
        const bool may_merge = merged.is_reached_by(twin.cosine);
        if (twin && (listed.is_reached_by(twin.cosine) || (given.merge && may_merge))) {
          findings.add(twin_finding(label, twin, may_merge));
        }
      }
    });
    findings.exchange();
  });
  return {listed, merged};
}

Threshold TwinSearch::find_shared(const EmbeddedSet& other, std::optional<double> given, Findings& findings) const {
  const ScaledMeans other_means = scaled_means(other, nullptr, workspace_);
  const Table<Hits> nearest = workspace_.nearest(means_.vectors, other_means.vectors);
  const double within = std::min(means_.within, other_means.within);
  const double own_scale = self_likeness(means_, within, workspace_);
  const double other_scale = self_likeness(other_means, within, workspace_);
  // A small or foreign set has no near strangers to show how alike those can be, so the audited set's count too.
  const double stranger =
      std::fmax(near_stranger(nearest, workspace_), near_stranger(nearest_, workspace_) * other_scale / own_scale);
  Threshold shared = likeness_threshold("overlap", kSharedFrom, stranger, own_scale * other_scale, given);
  shared.against = other.source.name;
  shared.scores.axis += " of " + other.source.name;
  shared.show("classes", likenesses(nearest, 0, workspace_));
  workspace_.in_step(nearest.mine(), [&](Range slab) {
    nearest.for_each(slab, [&](int64_t label, const Hits& hits) {
      if (!hits[0] || !shared.is_reached_by(hits[0].cosine)) return;
      findings.add({Kind::kOverlap, Action::kDrop, {&set_, label}, {&other, hits[0].row}, hits[0].cosine});
    });
    findings.exchange();
  });
  return shared;
}

}  // namespace throng::audit
