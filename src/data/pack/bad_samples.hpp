// Reports the samples that `pack` could not take. There may be millions, so each waits in the spool as a line of text.
#pragma once

#include <string>
#include <string_view>

#include "data/pack/pack.hpp"
#include "data/pack/shuffle.hpp"

namespace throng::pack {

/// Formats a bad sample's line for the spool and for skipped.txt.
std::string bad_line(std::string_view name, std::string_view reason);

/// Collective.
CaptionFaults sum_over_ranks(CaptionFaults faults, const Communicator& ranks);

/// Collective. Logs the bad samples in the order of the sources, and under `--on-bad skip` also writes them to
/// `skipped_file`. Throws if there is no good sample, or if there are bad ones that may not be skipped.
/// Returns how many are bad for their captions.
CaptionFaults report_bad_samples(SpoolShare& spool, const Options& options, const std::vector<Source>& sources,
                                 const Path& skipped_file, const Communicator& ranks);

}  // namespace throng::pack
