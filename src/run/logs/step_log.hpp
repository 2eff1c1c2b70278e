// What a run says about its steps: the progress line and metrics.jsonl.
#pragma once

#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "run/logs/metrics_log.hpp"
#include "run/logs/run_statistics.hpp"
#include "train/trainer.hpp"

namespace throng {

/// Only rank 0 writes, and the times are its own.
class StepLog {
 public:
  /// `steps` are the ones done before this job, and the last that it is to do. `metrics` is null on other ranks.
  StepLog(const Deck& deck, int64_t steps_per_epoch, Range steps, MetricsLog* metrics);

  /// `extra` has further keys for the step's line. A step that has some, or that `ends` the job, is always logged.
  void record(int64_t step, double lr, const StepStatus& status, const StepTimes& times, const nlohmann::json& extra,
              bool ends);

 private:
  const Deck& deck_;
  int64_t steps_per_epoch_;
  MetricsLog* metrics_;
  Progress progress_;
  StepTimes since_line_;
};

}  // namespace throng
