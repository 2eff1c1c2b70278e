#include "run/logs/run_statistics.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/host.hpp"
#include "core/timer.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

nlohmann::json spread_of(std::vector<double> seconds) {
  if (seconds.empty()) return nullptr;
  std::ranges::sort(seconds);
  const auto share = [&](double part) { return seconds[std::lround(part * static_cast<double>(seconds.size() - 1))]; };
  return {{"median", median(seconds)}, {"p10", share(0.1)}, {"p90", share(0.9)}, {"min", share(0)}, {"max", share(1)}};
}

/// The mean share of a step that `ranks` spend in `phase`.
double share_of(const std::vector<StepTimes>& all, Range ranks, std::string_view phase) {
  double sum = 0;
  for (int64_t rank = ranks.begin; rank < ranks.end; ++rank) sum += all[rank].of(phase) / all[rank].seconds;
  return sum / static_cast<double>(ranks.size());
}

}  // namespace

void StepTimes::add(const StepTimes& more) {
  steps += more.steps;
  seconds += more.seconds;
  bytes_read += more.bytes_read;
  for (size_t i = 0; i < phases.size(); ++i) phases[i] += more.phases[i];
}

void StepTimes::add_phases(const std::map<std::string, double>& seconds_by_phase) {
  for (size_t i = 0; i < phases.size(); ++i) {
    if (const auto found = seconds_by_phase.find(kPhases[i]); found != seconds_by_phase.end())
      phases[i] += found->second;
  }
}

double StepTimes::of(std::string_view phase) const {
  return phases.at(std::ranges::find(kPhases, phase) - kPhases.begin());
}

nlohmann::json StepTimes::per_step() const {
  nlohmann::json json;
  for (const char* phase : kPhases) json[phase] = of(phase) / static_cast<double>(std::max<int64_t>(steps, 1));
  return json;
}

std::string StepTimes::shares() const {
  std::vector<std::string> parts;
  for (const char* phase : kPhases) {
    if (of(phase) >= 0.01 * seconds) parts.push_back(fmt::format("{} {:.0f}%", phase, 100 * of(phase) / seconds));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void RunStatistics::add_step(const StepTimes& step) {
  if (seen_++ == kWarmUpSteps) {
    times_ = {};
    step_seconds_.clear();
  }
  times_.add(step);
  step_seconds_.push_back(step.seconds);
}

nlohmann::json RunStatistics::gather(const Layout& layout, const Communicator& world, int64_t peak_bytes) const {
  const std::vector<StepTimes> all = world.all_gather(times_);
  const std::vector<int64_t> peaks = world.all_gather(peak_bytes);
  const std::vector<std::string> hosts = world.all_gather(host_name());
  // A step ends for all ranks together, so the slowest rank's pace is every rank's. It is the one that waits least.
  const auto busy = [&](int rank) {
    const bool waits_for_head = !layout.has_head(rank);
    return all[rank].seconds - all[rank].of("communication") - (waits_for_head ? all[rank].of("head") : 0);
  };
  nlohmann::json summary{{"timed_steps", times_.steps},
                         {"warmed_up", seen_ > kWarmUpSteps},
                         {"step_seconds", spread_of(step_seconds_)},
                         {"backbone_ranks", layout.backbone_ranks()},
                         {"head_ranks", layout.is_split() ? layout.head_ranks() : 0},
                         {"micro_batch", layout.micro_batch()},
                         {"peak_bytes", peaks}};
  int lagging = 0;
  int64_t bytes_read = 0;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (busy(rank) > busy(lagging)) lagging = rank;
    bytes_read += all[rank].bytes_read;
    summary["ranks"].push_back({{"host", hosts[rank]}, {"seconds", all[rank].per_step()}, {"peak_bytes", peaks[rank]}});
  }
  const auto per_second = [&](int64_t count) {
    return times_.steps > 0 ? static_cast<double>(count) / times_.seconds : 0;
  };
  summary["lagging_rank"] = lagging;
  summary["read_bytes_per_s"] = per_second(bytes_read);
  summary["images_per_s"] = per_second(times_.steps * layout.samples(layout.backbone_ranks() - 1).end);
  if (layout.is_split() && times_.steps > 0) {
    summary["waiting"] = {{"backbone", share_of(all, {0, layout.backbone_ranks()}, "head")},
                          {"head", share_of(all, {layout.first_head_rank(), layout.ranks()}, "communication")}};
  }
  return summary;
}

std::string describe_summary(const nlohmann::json& summary) {
  std::vector<std::string> peaks;
  for (const int64_t bytes : summary.at("peak_bytes")) peaks.push_back(format_bytes(bytes));
  std::string text = fmt::format("Peak memory by rank: {}.", fmt::join(peaks, ", "));
  if (summary.contains("waiting")) {
    text +=
        fmt::format(" The backbone waited for the head in {:.1f}% of a step, and the head for the backbone in {:.1f}%.",
                    100 * summary["waiting"]["backbone"].get<double>(), 100 * summary["waiting"]["head"].get<double>());
  }
  return text;
}

}  // namespace throng
