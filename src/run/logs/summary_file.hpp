// summary.json: the figures of the latest job that trained. For rank 0 alone.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>

#include "core/files.hpp"

namespace throng {

constexpr const char* kSummaryFile = "summary.json";

void write_summary(const Path& run_folder, const nlohmann::json& summary);

/// For a job that trained no step: if the file is of `step`, its speeds stay, and `scores` replaces its bests and any
/// other key that it has. A file that this would not change is left alone.
void amend_summary(const Path& run_folder, int64_t step, const nlohmann::json& scores);

}  // namespace throng
