// Looks at the sources' names and labels without decoding an image or writing anything.
#pragma once

#include "data/pack/reading.hpp"
#include "data/pack/selection.hpp"

namespace throng::pack {

/// Gives `sink` the samples in some `buckets` of the source, without their images. Returns false if `is_enough` ended
/// that early. `reading` gets how the source was understood.
bool read_names(const Job& job, const Source& source, Range buckets, std::string& reading,
                const std::function<bool()>& is_enough, const Sink& sink);

/// The same for a source's first `count` samples. An archive's first caption may lie at its far end, so that is given
/// a moment only. Returns false if the time ran out.
bool read_first_names(const Job& job, const Source& source, int64_t count, std::string& reading, const Sink& sink);

/// For one rank. Reads the start of the first few sources, and logs how they and the landmarks are understood. A
/// command is not run.
void introduce_sources(const Job& job);

/// Collective. What `pack --dry-run` shows. It reads for some seconds at most, unless the options refer to names.
Preview preview_sources(const Job& job, Selector& selector);

/// Collective. Refuses what the selector would refuse of users' files, before the images are read. It does nothing
/// where the names cannot be known by then, as in a command's output.
void check_names(const Job& job, Selector& selector);

}  // namespace throng::pack
