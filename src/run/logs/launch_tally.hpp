// How much work a step launches on its GPU, for the run's summary.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

#include "comm/communicator.hpp"
#include "core/launches.hpp"
#include "core/log.hpp"
#include "device/device.hpp"

namespace throng {

class LaunchTally {
 public:
  void begin_step() { at_start_ = launches_so_far(); }

  void end_step(bool was_replayed) {
    if (has_replayed_ && !was_replayed) return;
    has_replayed_ = was_replayed;
    launches_ = launches_so_far() - at_start_;
  }

  /// Collective. `graphs` says whether all ranks have replayed a step. `launches_per_step` is the busiest rank's count
  /// in its last such step, or without one in its last step. A real GPU's operators are only counted inside graphs.
  nlohmann::json gather(const Device& device, const Communicator& world) const {
    const bool graphs = world.all_reduce(has_replayed_ ? 1 : 0, Reduction::kMin) > 0;
    const int64_t most = world.all_reduce(launches_, Reduction::kMax);
    const bool is_known = most > 0 && (graphs || kind_of(device) == "simulated");
    return {{"graphs", graphs}, {"launches_per_step", is_known ? nlohmann::json(most) : nlohmann::json()}};
  }

  /// For a job that was to use graphs, and whose `summary` holds what gather() gave.
  static void explain(const nlohmann::json& summary, int64_t steps) {
    constexpr int64_t kStepsThatSuffice = 4;
    if (steps < kStepsThatSuffice || summary.at("graphs") == true) return;
    log_info(
        "Some rank replayed no step from graphs, which is slower. A replay needs two steps in a row with no validation "
        "between them, no frozen backbone, and no batch whose labels crowd on one rank's classes.");
  }

 private:
  int64_t at_start_ = 0;
  int64_t launches_ = 0;
  bool has_replayed_ = false;
};

}  // namespace throng
