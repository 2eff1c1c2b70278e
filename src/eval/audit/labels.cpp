#include "eval/audit/labels.hpp"

#include <fmt/format.h>

namespace throng::audit {
namespace {

/// With fewer scores than this, a distribution gives no threshold.
constexpr int64_t kFewestScores = 30;
/// How many standard deviations below their median the scores of good images end.
constexpr double kFenceDeviations = 3.5;
/// And within how many an image fits its class well.
constexpr double kFittingDeviations = 2;
/// The share of a normal distribution below one standard deviation above its median.
constexpr double kBelowOneDeviation = 0.8413;
constexpr int kFenceRounds = 5;
/// The images of twin classes have margins around 0. So the threshold stays below 0, by the usual margin over this.
constexpr int kTwinMarginDivisor = 3;
/// An image is relabelled if the model is right so often when its nearest class has such a lead.
constexpr double kRelabelAccuracy = 0.95;
constexpr const char* kNoSpread = "the model gives nearly all images the same score";

/// The distribution of `score` over the images, where it is not NaN. Collective.
ScoreDistribution distribution_of(const Table<Fit>& fits, const Workspace& workspace, const auto& score) {
  ScoreDistribution distribution;
  fits.for_each(fits.mine(), [&](int64_t /*row*/, const Fit& fit) { distribution.add(score(fit)); });
  distribution.sum_over(workspace.ranks);
  return distribution;
}

std::string too_few(const ScoreDistribution& scores) {
  return fmt::format("{} images can be compared, and a threshold takes {}", scores.count(), kFewestScores);
}

/// Wrong labels may be half of all, and lie low. So the right labels' median and deviation are measured from the top
/// down: over the upper half at first, and then over all that is above the last threshold.
Threshold margin_threshold(const ScoreDistribution& margins, std::optional<double> given) {
  Threshold threshold{.name = "mislabelled",
                      .meaning = "a margin below",
                      .reason = too_few(margins),
                      .scores = {.axis = "Margin: the cosine with the own class, less that with the nearest other"}};
  double left_out = 0.5;
  for (int round = 0; round < kFenceRounds && margins.count() >= kFewestScores; ++round) {
    const double median = margins.quantile(left_out + (1 - left_out) / 2);
    const double deviation = margins.quantile(left_out + (1 - left_out) * kBelowOneDeviation) - median;
    if (deviation < ScoreDistribution::kResolution) {
      if (!threshold.value) threshold.reason = kNoSpread;
      break;
    }
    const double fence = median - kFenceDeviations * deviation;
    const double highest = -std::max(median, 0.0) / kTwinMarginDivisor;
    threshold.value = std::min(fence, highest);
    threshold.reason =
        fence < highest ? fmt::format("{} deviations of {:.3f} below the usual margin of {:.3f}", kFenceDeviations,
                                      deviation, median)
                        : fmt::format("1/{} of the usual margin of {:.3f}, the other way", kTwinMarginDivisor, median);
    left_out = margins.share_below(*threshold.value);
  }
  threshold.settle(given);
  threshold.show("images", margins);
  return threshold;
}

/// `threshold` gets the value that lies so many deviations below the median of `cosines`.
Threshold cosine_threshold(Threshold threshold, const ScoreDistribution& cosines, double deviations,
                           std::optional<double> given) {
  threshold.reason = too_few(cosines);
  if (cosines.count() >= kFewestScores) {
    // Cosines crowd towards 1, so it is the lower side whose spread counts.
    const double median = cosines.quantile(0.5);
    const double deviation = median - cosines.quantile(1 - kBelowOneDeviation);
    threshold.reason = kNoSpread;
    if (deviation >= ScoreDistribution::kResolution) {
      threshold.value = median - deviations * deviation;
      threshold.reason =
          fmt::format("{} deviations of {:.3f} below the usual cosine of {:.3f}", deviations, deviation, median);
    }
  }
  threshold.settle(given);
  return threshold;
}

void set_cosine_thresholds(LabelCheck& check, const GivenThresholds& given, const Workspace& workspace) {
  const ScoreDistribution usual = distribution_of(check.fits, workspace, [&](const Fit& fit) {
    return check.mislabelled.exceeds(fit.margin()) ? NAN : fit.best();
  });
  check.fitting =
      cosine_threshold({"fitting", "a cosine with its own class from"}, usual, kFittingDeviations, given.fitting);
  check.outlier =
      cosine_threshold({"outlier", "a cosine with every class below"}, usual, kFenceDeviations, given.outlier);
  check.outlier.scores.axis = "Cosine with the nearest class";
  check.outlier.show("images", distribution_of(check.fits, workspace, std::mem_fn(&Fit::best)));
}

Threshold relabel_threshold(const LabelCheck& check, std::optional<double> given, const Workspace& workspace) {
  const auto leads_where = [&](bool is_right) {
    return distribution_of(check.fits, workspace, [&](const Fit& fit) {
      const bool counts = !std::isnan(fit.margin()) && !check.is_in_doubt(fit) && (fit.margin() > 0) == is_right;
      return counts ? fit.lead() : NAN;
    });
  };
  const ScoreDistribution right = leads_where(true);
  const ScoreDistribution wrong = leads_where(false);
  Threshold threshold{.name = "relabel",
                      .meaning = "a lead over the next class from",
                      .reason = "the model picks too few images' classes reliably, so it relabels none"};
  for (double lead = 0; !threshold.value; lead += 0.001) {
    const auto right_above = static_cast<double>(right.count() - right.count_below(lead));
    const auto wrong_above = static_cast<double>(wrong.count() - wrong.count_below(lead));
    if (right_above < kFewestScores) break;
    if (right_above < kRelabelAccuracy * (right_above + wrong_above)) continue;
    // A model that is never wrong shows no bound. It is then trusted as far as its leads usually reach.
    threshold.value = std::max(lead, right.quantile(1 - kRelabelAccuracy));
    threshold.reason = fmt::format("with such a lead the model picks {:g}% or more of the trusted images' classes",
                                   100 * kRelabelAccuracy);
  }
  threshold.settle(given);
  return threshold;
}

Table<Fit> fit_images(const EmbeddedSet& set, const ClassDirections& directions, const Workspace& workspace) {
  const Table<Hits> nearest = workspace.nearest(set.embeddings, directions.units);
  Table<Fit> fits = workspace.new_table<Fit>();
  for (const Range slab : chunks(set.images.mine(), kSlabRows)) {
    const std::vector<ImageFacts> images = set.images[slab];
    const std::vector<OwnCosine> own = directions.own[slab];
    nearest.for_each(slab, [&](int64_t row, Hits hits) {
      const int64_t label = images[row - slab.begin].label;
      std::ranges::stable_partition(hits, [&](const Hit& hit) { return hit.row != label; });
      fits.push_back({own[row - slab.begin].apart, own[row - slab.begin].included, hits[0], hits[1]});
    });
  }
  fits.seal();
  return fits;
}

LabelCheck judge(const EmbeddedSet& set, const ClassDirections& directions, const GivenThresholds& given,
                 const Workspace& workspace) {
  LabelCheck check{fit_images(set, directions, workspace)};
  const ScoreDistribution margins = distribution_of(check.fits, workspace, std::mem_fn(&Fit::margin));
  check.mislabelled = margin_threshold(margins, given.mislabelled);
  set_cosine_thresholds(check, given, workspace);
  check.relabel = relabel_threshold(check, given.relabel, workspace);
  check.judged = distribution_of(check.fits, workspace, std::mem_fn(&Fit::own)).count();
  const ScoreDistribution trusted = distribution_of(check.fits, workspace, [&](const Fit& fit) {
    if (check.is_in_doubt(fit)) return double{NAN};
    return fit.runner_up ? fit.own - fit.runner_up.cosine : fit.margin();
  });
  if (trusted.count() > 0) check.agreement = 1 - trusted.share_below(ScoreDistribution::kResolution);
  return check;
}

/// For an image that is in doubt. One or two images are too little evidence of what a class is.
Action action_for(const EmbeddedSet& set, const LabelCheck& check, int64_t label, const Fit& fit) {
  const auto is_known = [&](int64_t of) { return set.classes[of].size() > 2; };
  const Action removal = is_known(label) ? Action::kDrop : Action::kKeep;
  if (check.is_outlier(fit)) return removal;
  if (!is_known(fit.rival.row)) return Action::kKeep;
  // Junk has a nearest class too, so the image must also fit that one well.
  const bool belongs_there = check.relabel.is_reached_by(fit.lead()) && !check.fitting.exceeds(fit.rival.cosine);
  return belongs_there ? Action::kRelabel : removal;
}

}  // namespace

Table<uint8_t> LabelCheck::trust(const Workspace& workspace) const {
  Table<uint8_t> trusted = workspace.new_table<uint8_t>();
  fits.for_each(fits.mine(), [&](int64_t /*row*/, const Fit& fit) { trusted.push_back(is_in_doubt(fit) ? 0 : 1); });
  trusted.seal();
  return trusted;
}

LabelCheck check_labels(const EmbeddedSet& set, const DominantCentres* centres, const GivenThresholds& given,
                        const Workspace& workspace) {
  // The first round takes no given threshold, so that the scores are the same whatever is given.
  const Table<uint8_t> trusted =
      judge(set, class_directions(set, nullptr, centres, workspace), {}, workspace).trust(workspace);
  return judge(set, class_directions(set, &trusted, nullptr, workspace), given, workspace);
}

void report_labels(const EmbeddedSet& set, const LabelCheck& check, const Workspace& workspace, Findings& findings) {
  workspace.in_step(check.fits.mine(), [&](Range slab) {
    check.fits.for_each(slab, [&](int64_t row, const Fit& fit) {
      if (!check.is_in_doubt(fit)) return;
      const Subject image = Subject::image(set, row);
      const Action action = action_for(set, check, image.label, fit);
      if (check.is_outlier(fit)) return findings.add({Kind::kOutlier, action, image, {}, fit.best()});
      findings.add({Kind::kMislabelled, action, image, {&set, fit.rival.row}, fit.margin()});
    });
    findings.exchange();
  });
}

}  // namespace throng::audit
