// Where a job's time and memory went, for the log and for summary.json, from which throng-report draws.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "plan/layout.hpp"

namespace throng {

constexpr std::array kPhases{"reading",       "forward", "head",       "backward",
                             "communication", "update",  "checkpoint", "evaluation"};

/// Some steps' times on one rank.
struct StepTimes {
  int64_t steps = 0;
  double seconds = 0;  ///< without checkpoints and evaluation
  std::array<double, kPhases.size()> phases{};
  int64_t bytes_read = 0;

  void add(const StepTimes& more);
  void add_phases(const std::map<std::string, double>& seconds_by_phase);
  double of(std::string_view phase) const;
  /// Seconds a step, by phase.
  nlohmann::json per_step() const;
  /// "forward 31%, head 12%, ...", leaving out what is under 1%.
  std::string shares() const;
};

class RunStatistics {
 public:
  /// A job's first steps also pay for tuning and for touching memory, so they count only while there are no others.
  static constexpr int64_t kWarmUpSteps = 3;

  void add_step(const StepTimes& step);
  /// Time between steps.
  void add_phases(const std::map<std::string, double>& seconds_by_phase) { times_.add_phases(seconds_by_phase); }

  /// Collective: every rank's figures, with the step's time and its spread. docs/formats.md lists the keys.
  nlohmann::json gather(const Layout& layout, const Communicator& world, int64_t peak_bytes) const;

 private:
  int64_t seen_ = 0;
  StepTimes times_;
  std::vector<double> step_seconds_;
};

/// The summary's lines for the log.
std::string describe_summary(const nlohmann::json& summary);

}  // namespace throng
