#include <algorithm>
#include <optional>

#include "app/command.hpp"
#include "app/home.hpp"
#include "app/plan_hours.hpp"
#include "core/host.hpp"
#include "core/units.hpp"
#include "device/device.hpp"
#include "plan/advice.hpp"
#include "plan/traffic.hpp"
#include "run/planning/checkpoint_choice.hpp"
#include "run/planning/job_plan.hpp"
#include "weights/initial_weights.hpp"

namespace throng {
namespace {

constexpr int64_t kUsualGpusPerNode = 8;
constexpr int64_t kUsualGpuBytes = 40 * kGiB;

nlohmann::json plan_as_json(const MemoryPlan& plan) {
  nlohmann::json json{{"ranks", plan.layout.ranks()},           {"backbone_ranks", plan.layout.backbone_ranks()},
                      {"head_ranks", plan.layout.head_ranks()}, {"even", plan.layout.is_even()},
                      {"parameters", plan.costs.parameters},    {"node_host_bytes", plan.node_host_bytes}};
  for (const RankMemory& rank : plan.ranks) {
    nlohmann::json parts;
    for (const MemoryPart& part : rank.parts) parts[part.name] = part.bytes;
    json["parts"].push_back(parts);
    json["checkpoint_copy_bytes"].push_back(rank.checkpoint_copy_bytes);
    json["peak_bytes"].push_back(rank.peak_bytes());
  }
  return json;
}

void add_traffic(const Job& job, const MemoryPlan& plan, Result& result) {
  Traffic most;  // with two groups, the parts' largest senders differ
  for (int rank = 0; rank < plan.layout.ranks(); ++rank) {
    const Traffic traffic = traffic_of(job.deck, plan, rank);
    most = {std::max(most.gradient_bytes, traffic.gradient_bytes), std::max(most.head_bytes, traffic.head_bytes),
            std::max(most.image_bytes, traffic.image_bytes)};
    result.json["sent_bytes"].push_back(traffic.total());
  }
  result.json["traffic_bytes"] = {
      {"gradients", most.gradient_bytes}, {"head", most.head_bytes}, {"images", most.image_bytes}};
  result.text += fmt::format(
      "Traffic: in a step a rank sends up to {} of gradients, {} for the head and {}.\n",
      format_bytes(most.gradient_bytes), format_bytes(most.head_bytes),
      plan.costs.sent_image_bytes > 0 ? format_bytes(most.image_bytes) + " of images" : "its share of the images");
}

/// Several rank counts' plans, a row each, and under them what would mend those that do not fit or cannot run.
std::string table_of(const nlohmann::json& plans) {
  constexpr std::string_view kRow = "{:>7}{:>7}{:>16}{:>13}{:>6}{:>12}{:>12}{:>12}\n";
  std::string table =
      fmt::format(kRow, "ranks", "nodes", "memory a rank", "sent a step", "fits", "hours", "node-hours", "GPU-hours");
  std::string notes;
  for (const nlohmann::json& plan : plans) {
    const auto most = [&](const char* key) {
      return plan.contains(key) ? format_bytes(std::ranges::max(plan[key].get<std::vector<int64_t>>())) : "-";
    };
    const auto hours = [&](const char* key) { return plan[key].is_null() ? "-" : format_hours(plan[key]); };
    table += fmt::format(kRow, plan["ranks"].dump(), plan["nodes"].dump(), most("peak_bytes"), most("sent_bytes"),
                         plan["fits"] ? "yes" : "no", hours("hours"), hours("node_hours"), hours("gpu_hours"));
    if (!plan["fits"])
      notes += fmt::format("--ranks {}: {}\n", plan["ranks"].dump(), plan["advice"].get<std::string>());
  }
  return table + "\n" + notes;
}

std::optional<TrainingSet> dataset_if_packed(const Deck& deck) {
  const auto unpacked = std::ranges::find_if_not(deck.data.train, is_dataset);
  if (unpacked == deck.data.train.end()) {
    TrainingSet dataset = open_training_set(deck, Communicator::self());
    warn_of_other_counts(deck, dataset);
    return dataset;
  }
  if (deck.data.classes == 0 && deck.has_head()) {
    deck.refuse("data.train", fmt::format("{}is not a packed data set. Pack it, or plan ahead with data.classes=N.",
                                          deck.data.train.size() > 1 ? fmt::format("has {}, which ", *unpacked) : ""));
  }
  return {};
}

std::string describe_task(const Job& job) {
  if (job.deck.is_contrastive()) return fmt::format("Batches of {} images with captions", job.deck.train.batch);
  const int64_t centres = job.deck.head.sub_centres;
  return fmt::format("{} classes{}", job.classes, centres > 1 ? fmt::format(" of {} centres", centres) : "");
}

class Plan final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("deck", deck_, "A TOML file").required().path();
    arguments.add("overrides", overrides_, "key=value, in place of the deck's");
    arguments.add("--ranks", rank_counts_, "The job's ranks, one for each GPU; or a list of counts, as in 8,64,512")
        .between(1, 16384);
    arguments.add("--ranks-per-node", ranks_per_node_, "By default 8 GPUs, or all the CPU ranks").at_least(1);
    arguments.add("--device", device_, "What the ranks compute on; by default, what `train` would use")
        .one_of({"cpu", "gpu"});
    arguments.add("--memory", memory_, "A rank's, as in 40GiB. By default 40GiB for a GPU; CPUs share this host's");
    arguments.add("--host-memory", host_memory_, "A node's, as in 256GiB");
    pace_.declare(arguments);
  }

  Result run(const Context& /*context*/) override {
    const Deck deck = load_training_deck(find_deck(deck_), overrides_);
    const Space space = device_.empty() ? chosen_space() : (device_ == "gpu" ? Space::kCuda : Space::kHost);
    const std::optional<TrainingSet> dataset = dataset_if_packed(deck);
    const MemoryLimits limits = memory_limits(space);
    const ModelSpec model = model_spec(deck);
    std::vector<Job> jobs;
    jobs.reserve(rank_counts_.size());
    for (const int64_t ranks : rank_counts_) {
      jobs.push_back(
          describe_job(deck, model, dataset, nodes_of_ranks(ranks, ranks_per_node(deck, space, ranks)), space));
    }
    const HoursEstimate estimate(pace_, jobs[0], dataset ? dataset->images : deck.data.images);
    Result result = jobs.size() == 1 ? plan_one(jobs[0], limits, estimate) : plan_several(jobs, limits, estimate);
    result.text = fmt::format("{}{} on {}s. {}{}", describe_task(jobs[0]), dataset ? "" : " (not packed yet)",
                              space == Space::kCuda ? "GPU" : "CPU", result.text, estimate.describe_basis());
    if (dataset) result.json["sets"] = parts_as_json(*dataset);
    if (dataset && dataset->parts.size() > 1) result.text = describe_parts(*dataset) + "\n" + result.text;
    return result;
  }

 private:
  static Result plan_one(const Job& job, const MemoryLimits& limits, const HoursEstimate& estimate) {
    const CheckpointChoice checkpoints = choose_checkpoint_writing(job, limits);
    const MemoryPlan plan(checkpoints.job);
    Result result{plan_as_json(plan)};
    result.json.update({{"nodes", plan.node_host_bytes.size()},
                        {"fits", plan.fits(limits)},
                        {"classes", job.classes},
                        {"class_limit", job.deck.has_head() ? nlohmann::json(class_limit(job, limits)) : nullptr}});
    result.text = fmt::format("{}\n\n{}\nHost memory: {} a node.\n", describe_layout(plan.layout),
                              describe_memory(plan), format_bytes(plan.largest_node_bytes()));
    result.text += checkpoints.reason + "\n";
    add_traffic(job, plan, result);
    add_advice(job, plan, limits, result);
    estimate.add_to(result, job, plan);
    return result;
  }

  /// A rank count that cannot run the deck at all is one more row that does not fit. If none can, that is an error.
  static Result plan_several(const std::vector<Job>& jobs, const MemoryLimits& limits, const HoursEstimate& estimate) {
    nlohmann::json plans;
    size_t refused = 0;
    for (const Job& job : jobs) {
      try {
        plans.push_back(plan_one(job, limits, estimate).json);
      } catch (const InputError& refusal) {
        ++refused;
        plans.push_back({{"ranks", job.nodes.size()},
                         {"nodes", job.nodes.back() + 1},
                         {"fits", false},
                         {"advice", refusal.what()},
                         {"hours", nullptr},
                         {"node_hours", nullptr},
                         {"gpu_hours", nullptr}});
      }
    }
    return {{{"plans", plans}},
            fmt::format("There is room for {}.\n\n{}", describe_room(limits), table_of(plans)),
            refused == jobs.size() ? ExitStatus::kBadInput : ExitStatus::kDone};
  }

  static std::string describe_room(const MemoryLimits& limits) {
    return limits.rank_bytes > 0 ? format_bytes(limits.rank_bytes) + " a rank"
                                 : format_bytes(limits.node_bytes) + " a node";
  }

  int64_t ranks_per_node(const Deck& deck, Space space, int64_t ranks) const {
    if (ranks_per_node_ > 0) return ranks_per_node_;
    if (deck.layout.head_nodes > 0 && space == Space::kHost) {
      deck.refuse("layout.head_nodes", "can be planned only with a node's size. Add --ranks-per-node.");
    }
    return space == Space::kCuda ? kUsualGpusPerNode : ranks;
  }

  MemoryLimits memory_limits(Space space) const {
    const auto given = [](const std::string& text, const char* flag) -> int64_t {
      if (text.empty()) return 0;
      const int64_t bytes = parse_bytes(text, flag);
      if (bytes < kMiB) throw InputError("{} {} is only {} bytes. Give a unit, as in 40GiB.", flag, text, bytes);
      return bytes;
    };
    MemoryLimits limits{given(memory_, "--memory"), given(host_memory_, "--host-memory")};
    if (limits.rank_bytes == 0 && space == Space::kCuda) limits.rank_bytes = kUsualGpuBytes;
    if (limits.rank_bytes == 0 && limits.node_bytes == 0) limits.node_bytes = host_memory_limit_bytes();
    return limits;
  }

  static void add_advice(const Job& job, const MemoryPlan& plan, const MemoryLimits& limits, Result& result) {
    result.json["recommended_head_ranks"] = nullptr;
    if (const std::optional<SplitAdvice> split = recommend_split(job, limits)) {
      result.json["recommended_head_ranks"] = split->head_ranks;
      result.text += fmt::format(
          "Groups: if the head gets its own, {} backbone + {} head ranks is best (layout.head_ranks={}). By a count of "
          "operations, a step then takes {:.2f} times as long as with the head on every rank.\n",
          plan.layout.ranks() - split->head_ranks, split->head_ranks, split->head_ranks, split->relative_step_time);
    }
    if (plan.fits(limits)) {
      const std::string room = fmt::format(", and would up to {} classes", result.json["class_limit"].dump());
      result.text += fmt::format("It fits in {}{}.\n", describe_room(limits), job.deck.has_head() ? room : "");
    } else {
      const std::string advice = how_to_fit(job, limits);
      result.json["advice"] = advice;
      result.text += fmt::format("It does not fit: {}. {}\n", describe_excess(plan, limits), advice);
    }
  }

  std::string deck_;
  std::vector<std::string> overrides_;
  std::vector<int64_t> rank_counts_{1};
  int64_t ranks_per_node_ = 0;
  std::string device_;
  std::string memory_;
  std::string host_memory_;
  PaceArguments pace_;
};

const Registration<Plan> kPlan({"plan", "Work out a job's memory, traffic and hours without running it",
                                "throng plan inputs/webface42m.toml --ranks 8,16,32 --device gpu --memory 40GiB",
                                false});

}  // namespace
}  // namespace throng
