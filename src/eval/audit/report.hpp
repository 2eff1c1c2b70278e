// An audit as people read it. Rank 0 alone makes this.
#pragma once

#include <string>
#include <vector>

#include "eval/audit/audit.hpp"

namespace throng::audit {

/// A header, and a row for each kind: its title, how many were found, and what findings.csv proposes for them.
std::vector<std::vector<std::string>> count_table(const Request& request, const Summary& summary);

/// The counts and thresholds, and then the worst cases of each kind as pictures.
std::string report_page(const Request& request, const Outcome& outcome, const Findings& findings,
                        const EmbeddedSet& set, const LabelCheck& labels, IoQueue& io);

}  // namespace throng::audit
