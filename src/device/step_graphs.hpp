// A training step has a part before its one wait and a part after it. On a GPU each is captured once and then replayed,
// so that the host no longer launches a thousand kernels one by one.
//
// A part becomes several graphs, with the actions of outside_graphs() between them. NCCL's launches are among those, so
// whether a rank replays or runs plainly is its own affair.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "core/buffer.hpp"
#include "core/launches.hpp"

namespace throng {

namespace gpu {
class Capturer;
}

class StepGraphs {
 public:
  enum Part { kBeforeWait, kAfterWait };

  /// On a CPU, or unless `enabled`, everything runs plainly.
  StepGraphs(const Device& device, bool enabled);
  ~StepGraphs();

  /// A step that launches something other than the usual, or on other memory, runs plainly.
  void begin_step(bool is_usual);

  /// The first time, it calls `launch`, so that libraries tune themselves. The second time it captures that call, and
  /// from then on it replays the capture. So `launch` must not wait for the device, nor change anything on the host
  /// except through outside_graphs(). If the capture fails, it warns and runs plainly from then on.
  void run(Part part, const std::function<void()>& launch);

  /// Frees the graphs' memory, which no other work can use. They are captured again when they are next needed.
  void release();

  /// Whether this step is replayed.
  bool replays() const { return !recordings_[kBeforeWait].actions.empty(); }

 private:
  struct Recording {
    bool has_run_plainly = false;
    std::vector<Action> actions;  ///< graphs' launches, and what comes between them
  };

  std::vector<Action> capture(const std::function<void()>& launch);

  bool enabled_;
  bool is_usual_step_ = true;
  std::unique_ptr<gpu::Capturer> capturer_;
  std::array<Recording, 2> recordings_;  ///< by Part
};

}  // namespace throng
