// metrics.jsonl: a JSON object a line, with no gap or repeat however often the run is killed and resumed.
#pragma once

#include <cstdint>
#include <fstream>
#include <nlohmann/json_fwd.hpp>

#include "core/files.hpp"
#include "formats/logs/tensorboard.hpp"

namespace throng {

constexpr const char* kMetricsFile = "metrics.jsonl";

/// For rank 0 alone.
class MetricsLog {
 public:
  /// Drops the lines of steps after `resumed_from`, which will be trained again, and a line that a kill cut short.
  /// A new run passes -1, so that an earlier attempt's line of step 0 goes too.
  MetricsLog(const Path& run_folder, int64_t resumed_from);

  /// `line` has a "step". It is flushed at once. A non-finite number is written as null.
  void append(const nlohmann::json& line);
  /// Adds the keys of `more` to the last line, if that has the same "step", and otherwise appends it. An object
  /// keeps the members that `more` does not replace, such as another validation set's scores.
  void extend_last(const nlohmann::json& more);

 private:
  Path path_;
  std::ofstream file_;
  EventLog events_;  ///< the same numbers, for TensorBoard
};

}  // namespace throng
