// Estimates of a step's time, from its arithmetic and its traffic.
#pragma once

#include "plan/memory_plan.hpp"

namespace throng {

/// What the slowest rank does in a step.
struct StepWork {
  double flops = 0;
  double sent_bytes = 0;
};

/// The head's and the backbone's operations count as equally fast. With two groups, `flops` includes the waiting.
double step_flops(const MemoryPlan& plan);
StepWork step_work(const Job& job, const MemoryPlan& plan);

/// How fast a rank works.
struct Pace {
  double flops_per_s = 0;
  double bytes_per_s = 0;
  /// A rate that was measured on a real run has that run's traffic in it already: so many bytes an operation.
  double included_bytes_per_flop = 0;

  /// The pace at which `work` takes exactly `seconds`.
  static Pace measured(const StepWork& work, double seconds, double bytes_per_s) {
    return {work.flops / seconds, bytes_per_s, work.sent_bytes / work.flops};
  }

  double computing_s(const StepWork& work) const { return work.flops / flops_per_s; }
  /// None of it is taken to hide behind the arithmetic.
  double sending_s(const StepWork& work) const;
};

}  // namespace throng
