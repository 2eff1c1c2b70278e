// Finds the images that do not belong in their classes.
#pragma once

#include <cmath>

#include "eval/audit/class_means.hpp"
#include "eval/audit/findings.hpp"
#include "eval/audit/threshold.hpp"

namespace throng::audit {

/// How an image lies among the classes.
struct Fit {
  double own;  ///< OwnCosine::apart
  double own_included;
  Hit rival;      ///< the nearest other class
  Hit runner_up;  ///< the one after that

  /// These are NaN where there is nothing to compare.
  double margin() const { return rival ? own - rival.cosine : NAN; }
  double best() const { return std::isnan(own) || own > rival.cosine ? own : rival.cosine; }
  /// How far the nearest class, which may be its own, is ahead of the next.
  double lead() const { return own > rival.cosine ? margin() : rival.cosine - std::max(own, runner_up.cosine); }
};

struct LabelCheck {
  Table<Fit> fits;  ///< [images]
  Threshold mislabelled;
  Threshold fitting;
  Threshold outlier;
  Threshold relabel;
  int64_t judged = 0;  ///< the images whose class has another to hold them against
  /// The share of the trusted ones whose own class is one of the nearest two, so that a twin does not count against the
  /// model. NaN with one class.
  double agreement = NAN;

  bool is_outlier(const Fit& fit) const { return outlier.exceeds(fit.best()); }
  /// Another class may be nearer just because it has a copy of the image, or is its class's twin. So an image is not
  /// mislabelled if it fits its own class well, or if that class is as near once it counts the image too.
  bool is_mislabelled(const Fit& fit) const {
    return mislabelled.exceeds(fit.margin()) && !fitting.is_reached_by(fit.own) &&
           fit.rival.cosine > fit.own_included + ScoreDistribution::kResolution;
  }
  bool is_in_doubt(const Fit& fit) const { return is_outlier(fit) || is_mislabelled(fit); }
  /// [images] Whether each is beyond doubt. Collective.
  Table<uint8_t> trust(const Workspace& workspace) const;
};

/// Judges all images twice: against the classes' means or dominant centres, and then against the means of the images
/// that were beyond doubt. `centres` may be null. Collective.
LabelCheck check_labels(const EmbeddedSet& set, const DominantCentres* centres, const GivenThresholds& given,
                        const Workspace& workspace);

/// Collective.
void report_labels(const EmbeddedSet& set, const LabelCheck& check, const Workspace& workspace, Findings& findings);

}  // namespace throng::audit
