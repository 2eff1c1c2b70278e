#include "plan/advice.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/units.hpp"
#include "plan/step_time.hpp"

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

/// The least micro-batch that does the model no harm.
int64_t harmless_micro_batch(const Deck& deck) { return deck.backbone.freeze_norm_stats ? 2 : kSoundMicroBatch; }

struct Change {
  std::string setting;
  std::function<void(Deck&)> apply;
  int64_t harm = 0;  ///< how far it takes the micro-batch below harmless_micro_batch()
};

/// From the least to the most felt.
std::vector<Change> switches(const Deck& deck) {
  std::vector<Change> changes;
  if (deck.layout.wave > (deck.is_contrastive() ? 1 : 2))
    changes.push_back({"layout.wave=0", [](Deck& to) { to.layout.wave = 0; }});
  if (deck.objective == ObjectiveKind::kClasses && !deck.head.recompute) {
    changes.push_back({"head.recompute=true", [](Deck& to) { to.head.recompute = true; }});
  }
  if (!deck.backbone.recompute) {
    changes.push_back({"backbone.recompute=true", [](Deck& to) { to.backbone.recompute = true; }});
  }
  if (deck.has_head() && deck.head.state != HeadState::kBFloat16) {
    changes.push_back({"head.state=bf16", [](Deck& to) { to.head.state = HeadState::kBFloat16; }});
  }
  return changes;
}

/// Ever smaller values of data.window.
std::vector<Change> windows(const Deck& deck) {
  std::vector<Change> changes;
  for (int64_t mib = deck.data.window_bytes / kMiB / 2; mib >= 16; mib /= 2) {
    changes.push_back({fmt::format("data.window={}MiB", mib), [mib](Deck& to) { to.data.window_bytes = mib * kMiB; }});
  }
  return changes;
}

/// Ever smaller values of train.micro_batch, down to `least`.
std::vector<Change> micro_batches(const Deck& deck, int64_t least) {
  std::vector<Change> changes;
  for (int64_t size = deck.train.micro_batch - 1; size >= least; --size) {
    if (deck.train.batch % size != 0) continue;
    changes.push_back({fmt::format("train.micro_batch={}", size), [size](Deck& to) { to.train.micro_batch = size; },
                       std::max<int64_t>(0, harmless_micro_batch(deck) - size)});
  }
  return changes;
}

using Changes = std::vector<Change>;

/// Every combination of the changes: the least harm first, then the fewest keys, then the least felt. The last makes
/// them all.
std::vector<Changes> combinations(const Deck& deck, int64_t least_micro_batch) {
  std::vector<Changes> keys;
  for (const Change& change : switches(deck)) keys.push_back({change});
  keys.push_back(windows(deck));
  keys.push_back(micro_batches(deck, least_micro_batch));
  std::vector<Changes> all(1);
  for (const Changes& values : keys) {
    const std::vector<Changes> without = all;
    for (const Change& value : values) {
      for (const Changes& others : without) all.emplace_back(others).push_back(value);
    }
  }
  std::ranges::stable_sort(all, {}, [](const Changes& changes) {
    return std::pair(changes.empty() ? 0 : changes.back().harm, changes.size());  // a micro-batch is the last change
  });
  return all;
}

Job with_changes(Job job, const Changes& changes) {
  for (const Change& change : changes) change.apply(job.deck);
  return job;
}

/// Settings or ranks with which a job fits, in words, and the job that they make.
struct Cure {
  std::string words;
  Job job;
};

std::optional<Cure> smallest_deck_change(const Job& job, const MemoryLimits& limits, int64_t least_micro_batch) {
  for (const Changes& changes : combinations(job.deck, least_micro_batch)) {
    const Job changed = with_changes(job, changes);
    if (!plan_if_it_fits(changed, limits)) continue;
    std::vector<std::string> settings;
    for (const Change& change : changes) settings.push_back(change.setting);
    return Cure{fmt::format("{}", fmt::join(settings, " ")), changed};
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
std::optional<Cure> fewest_ranks(const Job& job, const MemoryLimits& limits) {
  constexpr int64_t kMostRanks = 16384;
  const Layout now(job.deck, job.nodes);
  for (int64_t ranks = now.ranks() + 1; ranks <= kMostRanks; ranks += 1 + ranks / 64) {
    const Job shared = with_groups(job, ranks, 0);
    if (!now.is_split() && plan_if_it_fits(shared, limits)) return Cure{fmt::format("{} ranks", ranks), shared};
    const Job split = with_groups(job, ranks, ranks - now.backbone_ranks());
    if (plan_if_it_fits(split, limits)) {
      return Cure{fmt::format("{} ranks and layout.head_ranks={}", ranks, split.deck.layout.head_ranks), split};
    }
  }
  return {};
}

/// The fewest ranks that serve with every setting at its most frugal, and then the fewest settings on those ranks.
std::optional<Cure> ranks_and_deck_change(const Job& job, const MemoryLimits& limits, int64_t least_micro_batch) {
  const std::optional<Cure> ranks =
      fewest_ranks(with_changes(job, combinations(job.deck, least_micro_batch).back()), limits);
  if (!ranks) return {};
  const Job larger = with_groups(job, std::ssize(ranks->job.nodes), ranks->job.deck.layout.head_ranks);
  std::optional<Cure> cure = smallest_deck_change(larger, limits, least_micro_batch);
  if (cure) cure->words = fmt::format("{}, together with {}", ranks->words, cure->words);
  return cure;
}

}  // namespace

std::string how_to_fit(const Job& job, const MemoryLimits& limits) {
  const std::optional<Cure> change = smallest_deck_change(job, limits, harmless_micro_batch(job.deck));
  const std::optional<Cure> ranks = fewest_ranks(job, limits);
  if (change && ranks) return fmt::format("It fits with {}, or as it is with {}.", change->words, ranks->words);
  std::optional<Cure> cure = change ? change : ranks;
  if (!cure) cure = ranks_and_deck_change(job, limits, harmless_micro_batch(job.deck));
  if (cure) return fmt::format("It fits with {}.", cure->words);

  // Last of all, a micro-batch so small that the model suffers.
  constexpr int64_t kLeastMicroBatch = 2;
  cure = smallest_deck_change(job, limits, kLeastMicroBatch);
  if (!cure) cure = ranks_and_deck_change(job, limits, kLeastMicroBatch);
  if (cure)
    return fmt::format("It fits only with {}.{}", cure->words,
                       batch_norm_caveat(cure->job.deck.train.micro_batch, job.deck.backbone.freeze_norm_stats));
  return "Neither more ranks nor memory settings make it fit, alone or together: choose a smaller backbone or "
         "embedding, or more memory.";
}

int64_t class_limit(const Job& job, const MemoryLimits& limits) {
  Job changed = job;
  const BackboneCosts costs = job.costs(job.deck, Layout(job.deck, job.nodes));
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
    const double time = step_flops(*plan) / step_flops(*shared_plan);
    if (!best || time < best->relative_step_time) best = {static_cast<int>(head_ranks), time};
  }
  return best;
}

}  // namespace throng
