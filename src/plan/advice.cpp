#include "plan/advice.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

/// Nothing where the job cannot run at all.
std::optional<MemoryPlan> plan_if_it_fits(const Job& job, const MemoryLimits& limits) {
  try {
    MemoryPlan plan(job);
    if (plan.fits(limits)) return plan;
  } catch (const InputError&) {
    return {};
  }
  return {};
}

struct Change {
  std::string setting;
  std::function<void(Deck&)> apply;
};

/// From the least to the most felt.
std::vector<Change> switches(const Deck& deck) {
  std::vector<Change> changes;
  if (deck.layout.wave > 2) changes.push_back({"layout.wave=0", [](Deck& to) { to.layout.wave = 0; }});
  if (!deck.head.recompute) changes.push_back({"head.recompute=true", [](Deck& to) { to.head.recompute = true; }});
  if (!deck.backbone.recompute) {
    changes.push_back({"backbone.recompute=true", [](Deck& to) { to.backbone.recompute = true; }});
  }
  if (deck.head.state != HeadState::kBFloat16) {
    changes.push_back({"head.state=bf16", [](Deck& to) { to.head.state = HeadState::kBFloat16; }});
  }
  return changes;
}

/// Each list is one key's ever smaller values.
std::vector<std::vector<Change>> ladders(const Deck& deck) {
  std::vector<Change> windows;
  for (int64_t mib = deck.data.window_bytes / kMiB / 2; mib >= 16; mib /= 2) {
    windows.push_back({fmt::format("data.window={}MiB", mib), [mib](Deck& to) { to.data.window_bytes = mib * kMiB; }});
  }
  std::vector<Change> micro_batches;
  for (int64_t size = deck.train.micro_batch - 1; size >= 2; --size) {
    if (deck.train.batch % size != 0) continue;
    micro_batches.push_back(
        {fmt::format("train.micro_batch={}", size), [size](Deck& to) { to.train.micro_batch = size; }});
  }
  return {windows, micro_batches};
}

std::optional<std::string> smallest_deck_change(const Job& job, const MemoryLimits& limits) {
  const std::vector<Change> all = switches(job.deck);
  std::vector<Change> steps{{"", [](Deck&) {}}};
  for (const auto& ladder : ladders(job.deck)) steps.insert(steps.end(), ladder.begin(), ladder.end());
  for (int keys = 1; keys <= std::ssize(all) + 1; ++keys) {
    for (const Change& step : steps) {
      for (unsigned chosen = 0; chosen < 1U << all.size(); ++chosen) {
        if (std::popcount(chosen) + (step.setting.empty() ? 0 : 1) != keys) continue;
        Job changed = job;
        std::vector<std::string> settings;
        for (size_t i = 0; i <= all.size(); ++i) {
          const Change& change = i < all.size() ? all[i] : step;
          if (i < all.size() ? (chosen >> i & 1U) == 0 : change.setting.empty()) continue;
          change.apply(changed.deck);
          settings.push_back(change.setting);
        }
        if (plan_if_it_fits(changed, limits)) return fmt::format("{}", fmt::join(settings, " "));
      }
    }
  }
  return {};
}

Job with_groups(const Job& job, int64_t ranks, int64_t head_ranks) {
  Job changed = job;
  if (ranks != std::ssize(job.nodes))
    changed.nodes = nodes_of_ranks(ranks, std::ranges::count(job.nodes, job.nodes[0]));
  changed.deck.layout.head_nodes = 0;
  changed.deck.layout.head_ranks = head_ranks;
  return changed;
}

/// More ranks hold more of the head: beside the backbone while there are micro-batches for them, and otherwise apart.
std::optional<std::string> fewest_ranks(const Job& job, const MemoryLimits& limits) {
  constexpr int64_t kMostRanks = 16384;
  const Layout now(job.deck, job.nodes);
  for (int64_t ranks = now.ranks() + 1; ranks <= kMostRanks; ranks += 1 + ranks / 64) {
    if (!now.is_split() && plan_if_it_fits(with_groups(job, ranks, 0), limits)) return fmt::format("{} ranks", ranks);
    if (plan_if_it_fits(with_groups(job, ranks, ranks - now.backbone_ranks()), limits)) {
      return fmt::format("{} ranks and layout.head_ranks={}", ranks, ranks - now.backbone_ranks());
    }
  }
  return {};
}

/// In operations on the slowest rank, taking the head's and the backbone's to be equally fast.
double step_time(const Job& job, const MemoryPlan& plan) {
  const Layout& layout = plan.layout;
  const HeadShape head = head_shape(job.deck, layout, job.classes, layout.ranks() - 1, job.space);
  const double product = 2.0 * static_cast<double>(head.rows() * head.slots()) * static_cast<double>(head.width);
  const double first_pass = 2 * product;
  const double second_pass = (head.keeps_tiles ? 1 : 2) * product;
  const double micro = plan.costs.flops_per_image * static_cast<double>(layout.micro_batch());
  const auto rounds = static_cast<double>(layout.most_micro_batches());
  if (!layout.is_split()) return rounds * micro + first_pass + second_pass;
  // The head's first round must hide behind a wave's other forwards, and its update behind the step's first forward.
  const double forward = micro / 3;
  const auto wave = static_cast<double>(layout.wave());
  const double late = std::max(0.0, first_pass / rounds - (wave - 1) * forward) * rounds / wave;
  return std::max(rounds * micro + late + std::max(0.0, second_pass - forward), first_pass + second_pass);
}

}  // namespace

std::string how_to_fit(const Job& job, const MemoryLimits& limits) {
  const std::optional<std::string> change = smallest_deck_change(job, limits);
  const std::optional<std::string> ranks = fewest_ranks(job, limits);
  if (change && ranks) return fmt::format("It fits with {}, or as it is with {}.", *change, *ranks);
  if (change || ranks) return fmt::format("It fits with {}.", change ? *change : *ranks);
  return "Neither more ranks nor a memory setting makes it fit: choose a smaller backbone or embedding, or more "
         "memory.";
}

int64_t class_limit(const Job& job, const MemoryLimits& limits) {
  Job changed = job;
  const LayerCosts costs = job.costs(job.deck, Layout(job.deck, job.nodes));
  changed.costs = [&](const Deck&, const Layout&) { return costs; };
  int64_t fitting = 0;
  for (int64_t step = int64_t{1} << 30; step > 0; step /= 2) {
    changed.classes = fitting + step;
    if (plan_if_it_fits(changed, limits)) fitting += step;
  }
  return fitting;
}

std::optional<SplitAdvice> recommend_split(const Job& job, const MemoryLimits& limits) {
  const int64_t ranks = std::ssize(job.nodes);
  const Job shared = with_groups(job, std::min(ranks, job.deck.train.batch / job.deck.train.micro_batch), 0);
  const std::optional<MemoryPlan> shared_plan = plan_if_it_fits(shared, {});
  std::optional<SplitAdvice> best;
  for (int64_t head_ranks = 1; shared_plan && head_ranks < ranks; ++head_ranks) {
    const Job split = with_groups(job, ranks, head_ranks);
    const std::optional<MemoryPlan> plan = plan_if_it_fits(split, limits);
    if (!plan) continue;
    const double time = step_time(split, *plan) / step_time(shared, *shared_plan);
    if (!best || time < best->relative_step_time) best = {static_cast<int>(head_ranks), time};
  }
  return best;
}

}  // namespace throng
