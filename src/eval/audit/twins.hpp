// Finds one identity under two names: within the audited set, or in it and in another.
#pragma once

#include <vector>

#include "eval/audit/class_means.hpp"
#include "eval/audit/findings.hpp"
#include "eval/audit/threshold.hpp"

namespace throng::audit {

/// Every call is collective.
class TwinSearch {
 public:
  /// Compares each class of `set` with the others. It and the workspace must outlive this.
  TwinSearch(const EmbeddedSet& set, const Table<uint8_t>& trusted, const Workspace& workspace);

  /// Returns the thresholds for listing a pair and for merging it.
  std::vector<Threshold> find_twins(const GivenThresholds& given, Findings& findings) const;
  /// Finds the classes that `other` has too.
  Threshold find_shared(const EmbeddedSet& other, std::optional<double> given, Findings& findings) const;

 private:
  Finding twin_finding(int64_t label, const Hit& twin, bool may_merge) const;

  const EmbeddedSet& set_;
  const Workspace& workspace_;
  ScaledMeans means_;
  Table<Hits> nearest_;  ///< [classes]
};

}  // namespace throng::audit
