#include "app/command.hpp"
#include "app/home.hpp"
#include "backbone/initial_weights.hpp"
#include "core/host.hpp"
#include "core/units.hpp"
#include "plan/advice.hpp"
#include "tensor/device.hpp"
#include "train/job_plan.hpp"

namespace throng {
namespace {

constexpr int64_t kUsualGpusPerNode = 8;
constexpr int64_t kUsualGpuBytes = 40 * kGiB;

nlohmann::json plan_as_json(const MemoryPlan& plan) {
  nlohmann::json json{
      {"backbone_ranks", plan.layout.backbone_ranks()},
      {"head_ranks", plan.layout.head_ranks()},
      {"even", plan.layout.is_even()},
      {"parameters", plan.costs.parameters},
      {"node_host_bytes", plan.node_host_bytes},
      {"traffic_bytes", {{"gradients", plan.traffic.gradient_bytes}, {"head", plan.traffic.head_bytes}}}};
  for (const RankMemory& rank : plan.ranks) {
    nlohmann::json parts;
    for (const MemoryPart& part : rank.parts) parts[part.name] = part.bytes;
    json["parts"].push_back(parts);
    json["peak_bytes"].push_back(rank.peak_bytes());
  }
  return json;
}

std::optional<DatasetInfo> dataset_if_packed(const Deck& deck) {
  if (is_dataset(deck.data.train)) return open_dataset(deck.data.train);
  if (deck.data.classes == 0) {
    deck.refuse("data.train", "is not a packed data set. Pack it, or plan ahead with data.classes=N.");
  }
  return {};
}

class Plan final : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("deck", deck_, "A TOML file").required().path();
    arguments.add("overrides", overrides_, "key=value, in place of the deck's");
    arguments.add("--ranks", ranks_, "The job's ranks, one for each GPU").between(1, 16384);
    arguments.add("--ranks-per-node", ranks_per_node_, "By default 8 GPUs, or all the CPU ranks").at_least(1);
    arguments.add("--device", device_, "What the ranks compute on; by default, what this build does")
        .one_of({"cpu", "gpu"});
    arguments.add("--memory", memory_, "A rank's, as in 40GiB. By default 40GiB for a GPU; CPUs share this host's");
    arguments.add("--host-memory", host_memory_, "A node's, as in 256GiB");
  }

  Result run(const Context& /*context*/) override {
    const Deck deck = load_training_deck(find_deck(deck_), overrides_);
    const Space space = device_.empty() ? space_of_build() : (device_ == "gpu" ? Space::kCuda : Space::kHost);
    const std::optional<DatasetInfo> dataset = dataset_if_packed(deck);
    const Job job = describe_job(deck, dataset, nodes_of_ranks(ranks_, ranks_per_node(deck, space)), space);
    const MemoryLimits limits = memory_limits(space);
    const MemoryPlan plan(job);

    Result result{plan_as_json(plan)};
    result.json.update(
        {{"fits", plan.fits(limits)}, {"classes", job.classes}, {"class_limit", class_limit(job, limits)}});
    result.text =
        fmt::format("{} classes{} on {}s. {}\n\n{}\n", job.classes, dataset ? "" : " (not packed yet)",
                    space == Space::kCuda ? "GPU" : "CPU", describe_layout(plan.layout), describe_memory(plan));
    result.text +=
        fmt::format("Host memory: {} a node.\nTraffic: a rank sends {} of gradients and {} for the head in a step.\n",
                    format_bytes(plan.largest_node_bytes()), format_bytes(plan.traffic.gradient_bytes),
                    format_bytes(plan.traffic.head_bytes));
    if (const int64_t steps = (dataset ? dataset->images : deck.data.images) / deck.train.batch; steps > 0) {
      result.json["steps"] = steps * deck.train.epochs;
      result.text += fmt::format("Steps: {} an epoch, {} in all.\n", steps, steps * deck.train.epochs);
    }
    add_advice(job, plan, limits, result);
    return result;
  }

 private:
  int64_t ranks_per_node(const Deck& deck, Space space) const {
    if (ranks_per_node_ > 0) return ranks_per_node_;
    if (deck.layout.head_nodes > 0 && space == Space::kHost) {
      deck.refuse("layout.head_nodes", "can be planned only with a node's size. Add --ranks-per-node.");
    }
    return space == Space::kCuda ? kUsualGpusPerNode : ranks_;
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
      const std::string room = limits.rank_bytes > 0 ? format_bytes(limits.rank_bytes) + " a rank"
                                                     : format_bytes(limits.node_bytes) + " a node";
      result.text +=
          fmt::format("It fits in {}, and would up to {} classes.\n", room, result.json["class_limit"].dump());
    } else {
      const std::string advice = how_to_fit(job, limits);
      result.json["advice"] = advice;
      result.text += fmt::format("It does not fit: {}. {}\n", describe_excess(plan, limits), advice);
    }
  }

  std::string deck_;
  std::vector<std::string> overrides_;
  int64_t ranks_ = 1;
  int64_t ranks_per_node_ = 0;
  std::string device_;
  std::string memory_;
  std::string host_memory_;
};

const Registration<Plan> kRegistration({"plan", "Work out a job's memory and traffic without running it",
                                        "throng plan inputs/webface42m.toml --ranks 8 --device gpu --memory 40GiB",
                                        false});

}  // namespace
}  // namespace throng
