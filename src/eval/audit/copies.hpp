// Finds copies of a picture. Of each group within the audited set one image stays: one whose label is trusted, or else
// unchecked, and of those the first in the source.
#pragma once

#include "eval/audit/findings.hpp"
#include "eval/audit/labels.hpp"
#include "eval/audit/threshold.hpp"

namespace throng::audit {

/// Files with the same bytes, whatever the model makes of them. Collective.
void find_exact_copies(const EmbeddedSet& set, const LabelCheck& labels, const Workspace& workspace,
                       Findings& findings);

/// Compares every image with every other. Collective.
Threshold find_near_copies(const EmbeddedSet& set, const LabelCheck& labels, std::optional<double> given,
                           const Workspace& workspace, Findings& findings);

/// Images of which `other` has a copy. Where `within_set` has no value, the threshold comes from this search, and is
/// returned. Collective.
std::optional<Threshold> find_shared_images(const EmbeddedSet& set, const EmbeddedSet& other,
                                            const Threshold& within_set, const Workspace& workspace,
                                            Findings& findings);

}  // namespace throng::audit
