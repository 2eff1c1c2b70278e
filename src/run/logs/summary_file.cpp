#include "run/logs/summary_file.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "weights/chosen_checkpoint.hpp"

namespace throng {

void write_summary(const Path& run_folder, const nlohmann::json& summary) {
  write_file(run_folder / kSummaryFile, summary.dump(1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void amend_summary(const Path& run_folder, int64_t step, const nlohmann::json& scores) {
  const nlohmann::json before =
      nlohmann::json::parse(std::ifstream(run_folder / kSummaryFile), nullptr, /*allow_exceptions=*/false);
  if (!before.is_object() || before.value("step", nlohmann::json()) != step) return;
  nlohmann::json summary = before;
  for (const WeightsKind kind : kWeightsKinds) summary.erase(key_for("best", kind));
  summary.update(scores);
  if (summary != before) write_summary(run_folder, summary);
}

}  // namespace throng
