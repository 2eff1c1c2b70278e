#include "run/planning/job_plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "data/load/loader.hpp"
#include "data/load/window_reader.hpp"
#include "device/device.hpp"
#include "io/checkpoint_file.hpp"
#include "plan/advice.hpp"
#include "run/validation/validation_memory.hpp"
#include "train/replica.hpp"

namespace throng {
namespace {

std::string ranks_in_words(Range ranks) {
  return ranks.size() == 1 ? fmt::format("rank {}", ranks.begin)
                           : fmt::format("ranks {}-{}", ranks.begin, ranks.end - 1);
}

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

const RankMemory& largest_of(const MemoryPlan& plan, Range ranks) {
  return *std::ranges::max_element(plan.ranks.begin() + ranks.begin, plan.ranks.begin() + ranks.end, {},
                                   &RankMemory::peak_bytes);
}

int64_t sent_image_bytes(const TrainingSet& dataset) {
  return dataset.epoch_bytes() / dataset.images + kSampleHeaderBytes;
}

/// Collective. From some names at even distances, which rank 0 reads.
int64_t mean_name_bytes(const TrainingSet& dataset, const Communicator& ranks) {
  const int64_t sampled = std::min<int64_t>(dataset.classes, 32);
  int64_t bytes = 0;
  ranks.agree_on_root([&] {
    for (int64_t i = 0; i < sampled; ++i) {
      const int64_t label = i * dataset.classes / sampled;
      bytes += std::ssize(class_names(dataset, {label, label + 1}).bytes) + 1;
    }
  });
  return ceil_div(ranks.all_reduce(bytes, Reduction::kSum), sampled);
}

}  // namespace

Job describe_job(const Deck& deck, const ModelSpec& model, const std::optional<TrainingSet>& dataset,
                 std::vector<int64_t> nodes, Space space, const Communicator& ranks) {
  // Advice tries hundreds of jobs, in which the replica depends on the micro-batch and on recomputation alone.
  const auto known = std::make_shared<std::map<std::pair<int64_t, bool>, BackboneCosts>>();
  if (ranks.size() > 1) {
    // An exported tower measures its costs. One rank does that for all, which also gives them the same plan.
    std::pair<int64_t, BackboneCosts> own;
    ranks.agree_on_root([&] {
      Deck as_run = deck;
      as_run.train.micro_batch = Layout(deck, nodes).micro_batch();
      own = {as_run.train.micro_batch, replica_costs(as_run, *model.tower, space)};
    });
    ranks.broadcast(host_buffer(std::as_writable_bytes(std::span(&own, 1))));
    known->emplace(std::pair(own.first, deck.backbone.recompute), own.second);
  }
  const auto backbone_costs = [model, dataset, space, known, validation = ValidationMemory(deck, *model.tower, ranks)](
                                  const Deck& planned, const Layout& layout) {
    Deck as_run = planned;
    as_run.train.micro_batch = layout.micro_batch();
    const std::pair settings(layout.micro_batch(), planned.backbone.recompute);
    if (!known->contains(settings)) known->emplace(settings, replica_costs(as_run, *model.tower, space));
    BackboneCosts costs = known->at(settings);
    const int64_t images = layout.most_micro_batches() * layout.micro_batch();
    costs.sent_image_bytes = dataset ? sent_image_bytes(*dataset) : 0;
    costs.loader_bytes = loader_bytes(planned, layout.backbone_ranks(), images, dataset ? &*dataset : nullptr,
                                      model.objective->views, training_tokenizer(planned, model));
    const ValidationMemory::Need validating = validation.need(layout.backbone_ranks(), layout.micro_batch(), space);
    costs.validation_bytes = validating.host_bytes;
    costs.validation_gpu_bytes = validating.gpu_bytes;
    costs.checkpoint_slab_bytes = kCheckpointSlabBytes;
    costs.checkpoint_read_bytes = kReadSlabBytes;
    return costs;
  };
  Job job{deck,           dataset ? dataset->classes : deck.data.classes,        std::move(nodes), space,
          backbone_costs, std::bind_front(&ObjectiveSpec::cost, model.objective)};
  if (dataset) {
    job.class_name_bytes = mean_name_bytes(*dataset, ranks);
    job.label_map_bytes = dataset->label_map_bytes();
  }
  return job;
}

void warn_of_other_counts(const Deck& deck, const TrainingSet& dataset) {
  std::vector<std::string> differences;
  for (const auto& [what, expected, packed] : {std::tuple("classes", deck.data.classes, dataset.classes),
                                               std::tuple("images", deck.data.images, dataset.images)}) {
    if (expected == 0 || expected == packed) continue;
    const std::string key = fmt::format("data.{}", what);
    differences.push_back(fmt::format("{} {}, where {} is {} ({})", packed, what, key, expected, deck.origins.at(key)));
  }
  if (differences.empty()) return;
  log_warning(
      "{} has {}. Is the download or the packing incomplete? The packed counts are the ones used. If they are right, "
      "set these keys to them, or to 0.",
      deck.data.train_in_words(), fmt::join(differences, ", and "));
}

nlohmann::json parts_as_json(const TrainingSet& set) {
  nlohmann::json parts;
  for (const TrainingSet::Part& part : set.parts) {
    parts.push_back({{"name", part.name},
                     {"images", part.dataset.images},
                     {"classes", part.dataset.classes},
                     {"merged_classes", part.merged_classes()},
                     {"share", set.share_of(part)},
                     {"passes", set.passes_of(part)}});
  }
  return parts;
}

std::vector<int64_t> nodes_of(const Communicator& world) {
  return world.all_gather(world.node().all_reduce<int64_t>(world.rank(), Reduction::kMin));
}

void require_fit(const Job& job, const MemoryPlan& plan, const Communicator& world, const Device& device) {
  // Each rank answers for its own device and host, since a head's nodes may be of another kind.
  const MemoryLimits limits{device.space == Space::kCuda ? memory_limit_bytes(device) : 0, host_memory_limit_bytes()};
  const int64_t on_device = plan.ranks[world.rank()].peak_bytes();
  const int64_t on_host = world.node().all_reduce(plan.ranks[world.rank()].host_bytes, Reduction::kSum);
  const bool device_is_short = limits.rank_bytes > 0 && on_device > limits.rank_bytes;
  const bool is_short = device_is_short || on_host > limits.node_bytes;
  const int first_short = world.all_reduce(is_short ? world.rank() : world.size(), Reduction::kMin);
  world.agree([&] {
    if (world.rank() != first_short) return;
    throw InputError(
        "the job does not fit: {} would need {}, and there is {}.\n{}{} --ignore-plan starts it all the same.",
        device_is_short ? fmt::format("the GPU of rank {}", world.rank()) : "the host " + host_name(),
        format_bytes(device_is_short ? on_device : on_host),
        format_bytes(device_is_short ? limits.rank_bytes : limits.node_bytes), describe_memory(plan),
        how_to_fit(job, limits));
  });
}

std::string describe_layout(const Layout& layout) {
  std::string text =
      layout.is_split()
          ? fmt::format("Backbone on {}, head on {}", ranks_in_words({0, layout.backbone_ranks()}),
                        ranks_in_words({layout.first_head_rank(), layout.ranks()}))
          : fmt::format("{} on {}", layout.scores_whole_batch() ? "Both towers and the loss" : "Backbone and head",
                        ranks_in_words({0, layout.ranks()}));
  const int64_t most = layout.most_micro_batches();
  text += fmt::format("; {}{} of {} a rank, {} at a time.", layout.is_even() ? "" : "up to ",
                      counted(most, "micro-batch", "micro-batches"), layout.micro_batch(), layout.wave());
  if (layout.most_repeated_micro_batches() > 0) {
    text += fmt::format(" {} forward twice; layout.wave={} would hold all at once, if there is the memory.",
                        counted(layout.most_repeated_micro_batches(), "goes", "go"), most);
  }
  if (!layout.is_even()) {
    const int64_t places = most * layout.backbone_ranks();
    const int64_t dealt = layout.micro_batches(layout.backbone_ranks() - 1).end;
    text += fmt::format(
        " The deal is uneven: {} of {} backbone ranks idle for one micro-batch. A train.batch of {} would be even.",
        places - dealt, layout.backbone_ranks(), places * layout.micro_batch());
  }
  if (layout.is_split() && layout.wave() < 2) {
    text += " With one micro-batch at a time the two groups cannot overlap: ";
    text += most > 1 ? "raise layout.wave."
                     : "raise train.batch, or halve train.micro_batch." +
                           batch_norm_caveat(layout.micro_batch() / 2, layout.has_frozen_norms());
  }
  return text;
}

std::string describe_memory(const MemoryPlan& plan) {
  const Layout& layout = plan.layout;
  std::vector<Range> groups{{0, layout.backbone_ranks()}};
  if (layout.is_split()) groups.push_back({layout.first_head_rank(), layout.ranks()});
  std::string table;
  const auto add_line = [&](std::string_view name, const auto& cell) {
    table += fmt::format("  {:<24}", name);
    for (const Range group : groups) table += fmt::format("{:>16}", cell(group));
    table += '\n';
  };
  add_line("memory of each of", ranks_in_words);
  for (size_t part = 0; part < plan.ranks[0].parts.size(); ++part) {
    add_line(plan.ranks[0].parts[part].name,
             [&](Range group) { return format_bytes(largest_of(plan, group).parts[part].bytes); });
  }
  add_line("peak", [&](Range group) { return format_bytes(largest_of(plan, group).peak_bytes()); });
  return table;
}

std::string describe_excess(const MemoryPlan& plan, const MemoryLimits& limits) {
  if (!plan.fits({limits.rank_bytes, 0})) {
    return fmt::format("a rank needs {} of {}", format_bytes(plan.largest_rank_bytes()),
                       format_bytes(limits.rank_bytes));
  }
  return fmt::format("a node needs {} of {} on the host", format_bytes(plan.largest_node_bytes()),
                     format_bytes(limits.node_bytes));
}

}  // namespace throng
