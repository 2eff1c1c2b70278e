#include "plan/step_time.hpp"

#include <algorithm>

#include "plan/traffic.hpp"

namespace throng {

double step_flops(const MemoryPlan& plan) {
  const Layout& layout = plan.layout;
  const double scoring = plan.ranks.back().objective.scoring_flops;
  const double update = plan.ranks.back().objective.update_flops;
  const double micro = plan.costs.flops_per_image * static_cast<double>(layout.micro_batch());
  const auto rounds = static_cast<double>(layout.most_micro_batches());
  const double teacher = plan.ranks.front().objective.teacher.flops;
  const double forward = micro / 3;
  const double repeated = static_cast<double>(layout.most_repeated_micro_batches()) * forward;
  if (!layout.is_split()) return teacher + rounds * micro + repeated + scoring + update;
  // The head's first round must hide behind a wave's other forwards, and its update behind the step's first forward.
  const auto wave = static_cast<double>(layout.wave());
  const double late = std::max(0.0, scoring / rounds - (wave - 1) * forward) * rounds / wave;
  return std::max(teacher + rounds * micro + late + std::max(0.0, update - forward), scoring + update);
}

StepWork step_work(const Job& job, const MemoryPlan& plan) {
  return {step_flops(plan), static_cast<double>(busiest_traffic(job.deck, plan).total())};
}

double Pace::sending_s(const StepWork& work) const {
  return std::max(0.0, work.sent_bytes - included_bytes_per_flop * work.flops) / bytes_per_s;
}

}  // namespace throng
