#include "plan/memory_plan.hpp"

#include <algorithm>
#include <map>

#include "core/units.hpp"

namespace throng {
namespace {

// Measured: the libraries' code and tables in a process that has trained.
constexpr int64_t kProgramBytes = 150 * kMiB;
constexpr int64_t kBackboneCodeBytes = 15 * kMiB;

// Allowances, not measurements.
constexpr int64_t kGpuProgramHostBytes = 3 * kGiB;
constexpr int64_t kContextBytes = 700 * kMiB;
constexpr int64_t kCudnnBytes = 768 * kMiB;
constexpr int64_t kNcclBytesPerCommunicator = 300 * kMiB;
constexpr double kFragmentedShare = 0.1;  ///< of what is allocated inside a step

RankMemory rank_memory(const Job& job, const Layout& layout, const BackboneCosts& costs, int rank) {
  const bool on_gpu = job.space == Space::kCuda;
  const bool has_backbone = layout.has_backbone(rank);
  const auto if_backbone = [&](int64_t bytes) { return has_backbone ? bytes : 0; };
  const ObjectiveCost objective = job.objective_cost(job, layout, rank);
  const int64_t embeddings_and_gradients = 2 * layout.embedding_rows(rank) * job.deck.embedding_columns() * 4;
  const int64_t wave = has_backbone ? std::min(layout.wave(), layout.micro_batches(rank).size()) : 0;
  const int64_t activations = if_backbone(wave * costs.activation_bytes + costs.workspace_bytes);
  const int64_t largest_array = std::max(objective.largest_array_bytes, if_backbone(costs.parameters * 4));
  const bool copies = job.deck.checkpoint.write == CheckpointWriting::kBackground;
  const int64_t staging = std::min(copies ? costs.checkpoint_read_bytes : costs.checkpoint_slab_bytes, largest_array);
  const int64_t stored =
      objective.state_bytes + objective.name_bytes + if_backbone(ceil_div(costs.stored_bytes, layout.backbone_ranks()));
  const int64_t loader = if_backbone(costs.loader_bytes + costs.validation_bytes) + job.label_map_bytes;

  RankMemory memory{.parts = {{"head", objective.state_bytes},
                              {"head work", objective.work_bytes + embeddings_and_gradients},
                              {"backbone", if_backbone(costs.state_bytes)},
                              {"activations", activations}},
                    .objective = objective};
  memory.checkpoint_copy_bytes = copies ? stored : 0;
  const auto add = [&](const char* name, int64_t bytes) { memory.parts.push_back({name, bytes}); };
  const TeacherCost& teacher = objective.teacher;
  if (job.deck.distil.has_teacher()) {
    // The teacher's pass, and on a CPU the copy from which it is loaded, are over before there are activations.
    const int64_t passing = std::max(teacher.workspace_bytes, on_gpu ? 0 : teacher.loading_bytes);
    add("teacher",
        teacher.held_bytes + std::max<int64_t>(0, passing - (has_backbone ? activations : objective.state_bytes)));
  }
  if (on_gpu) {
    constexpr int64_t kBatchesHeld = 3;  // the feed's two, and the one that the tower reads
    add("images", has_backbone ? kBatchesHeld * layout.samples(rank).size() * costs.input_bytes : 0);
    add("validation", if_backbone(costs.validation_gpu_bytes));
    add("context allowance", kContextBytes);
    add("cuDNN allowance", if_backbone(kCudnnBytes));
    add("NCCL allowance", (layout.is_split() ? 2 : 1) * kNcclBytesPerCommunicator);
    add("fragmentation allowance", static_cast<int64_t>(kFragmentedShare * static_cast<double>(activations)));
    memory.host_bytes = kGpuProgramHostBytes + objective.name_bytes +
                        std::max(teacher.loading_bytes, loader + staging + memory.checkpoint_copy_bytes);
  } else {
    add("loader", loader);
    add("class names", objective.name_bytes);
    add("checkpoint staging", staging);
    add("checkpoint copy", memory.checkpoint_copy_bytes);
    add("program", kProgramBytes + if_backbone(kBackboneCodeBytes));
    memory.host_bytes = memory.peak_bytes();
  }
  return memory;
}

}  // namespace

int64_t RankMemory::peak_bytes() const {
  int64_t total = 0;
  for (const MemoryPart& part : parts) total += part.bytes;
  return total;
}

MemoryPlan::MemoryPlan(const Job& job) : layout(job.deck, job.nodes), costs(job.costs(job.deck, layout)) {
  std::map<int64_t, int64_t> by_node;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    ranks.push_back(rank_memory(job, layout, costs, rank));
    by_node[job.nodes[rank]] += ranks.back().host_bytes;
  }
  for (const auto& [node, bytes] : by_node) node_host_bytes.push_back(bytes);
}

int64_t MemoryPlan::largest_rank_bytes() const {
  return std::ranges::max_element(ranks, {}, &RankMemory::peak_bytes)->peak_bytes();
}

int64_t MemoryPlan::largest_node_bytes() const { return std::ranges::max(node_host_bytes); }

bool MemoryPlan::fits(const MemoryLimits& limits) const {
  return (limits.rank_bytes == 0 || largest_rank_bytes() <= limits.rank_bytes) &&
         (limits.node_bytes == 0 || largest_node_bytes() <= limits.node_bytes);
}

}  // namespace throng
