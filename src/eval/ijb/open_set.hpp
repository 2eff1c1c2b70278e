// Scores open-set identification, in which some probes have no "mate" (the same person) in the gallery.
#pragma once

#include <array>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "search/sweep.hpp"

namespace throng {

/// The false positive identification rates at which results are reported.
constexpr std::array<double, 2> kReportedFpirs{1e-2, 1e-1};

/// "TPIR@FPIR=1e-2", for one of kReportedFpirs.
std::string tpir_name(double fpir);

/// Searches labelled rows of unit length. At a threshold, the FPIR is the fraction of the probes without a mate whose
/// best score passes it, and the TPIR is the fraction of the other probes whose best match is their mate and passes it.
///
/// Returns `gallery`, `mated`, `non_mated`, and for each reported FPIR the highest TPIR of any threshold that stays
/// within it, which is null unless there are probes of both kinds. The same on every rank. Collective.
nlohmann::json open_set_metrics(const Search& search);

}  // namespace throng
