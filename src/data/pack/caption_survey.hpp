// Decides whether a pack stores captions, and checks that against the start of its sources.
#pragma once

#include "data/pack/reading.hpp"

namespace throng::pack {

/// Collective. `options` with `captions.wanted` set where packed sets with captions are the sources. Refuses sources
/// that cannot give every image a caption.
Options settle_captions(Options options, const std::vector<Source>& sources, const Communicator& ranks);

/// A folder that has Hugging Face's metadata.csv, with a column of captions, stands for that table.
void take_metadata_tables(const Options& options, std::vector<Source>& sources);

/// For one rank. Reads the start of the first few sources. It refuses one that has no captions although they are
/// wanted, and warns of one whose captions would be lost unasked. A command is not run.
void survey_captions(const Job& job);

}  // namespace throng::pack
