#include "tower/exported/sharing.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace throng::exported {
namespace {

using Source = pt2::Value::Source;

/// Union-find.
class Sets {
 public:
  explicit Sets(size_t size) : parent_(size) { std::iota(parent_.begin(), parent_.end(), 0); }

  int find(int item) {
    while (parent_[item] != item) item = parent_[item] = parent_[parent_[item]];
    return item;
  }
  void join(int a, int b) { parent_[find(a)] = find(b); }

 private:
  std::vector<int> parent_;
};

bool is_state(const pt2::Value& value) { return value.source == Source::kWeight || value.source == Source::kConstant; }

/// Sums amounts that each hold over a range of cuts. Cut `n` lies before node `n`.
class OverCuts {
 public:
  explicit OverCuts(size_t nodes) : changes_(nodes + 2) {}

  /// For the cuts between node `first` and node `last`.
  void add(int64_t first, int64_t last, double amount) {
    if (last <= first) return;
    changes_[first + 1] += amount;
    changes_[last + 1] -= amount;
  }
  std::vector<double> totals() const {
    std::vector<double> sums(changes_.size());
    std::partial_sum(changes_.begin(), changes_.end(), sums.begin());
    return sums;
  }

 private:
  std::vector<double> changes_;
};

/// [cuts]: above 0 where memory that an earlier node made is yet to be changed, or a changed buffer yet to be used.
std::vector<double> obstacles(const pt2::Graph& graph, const Sharing& sharing) {
  OverCuts obstacles(graph.nodes.size());
  for (const Sharing::Group& group : sharing.groups()) {
    if (group.last_write == Sharing::kBefore) continue;
    if (is_state(graph.values[group.values.front()])) {
      obstacles.add(group.first_use, group.last_use, 1);
    } else {
      obstacles.add(sharing.made[group.values.front()], group.last_write, 1);
    }
  }
  return obstacles.totals();
}

/// A cut costs the memory of the activations that cross it, so a block must have made several times as much.
std::vector<int64_t> choose_cuts(const pt2::Graph& graph, const std::vector<Operator>& operators,
                                 const Sharing& sharing) {
  constexpr double kRatioAtOneTensor = 4;
  constexpr double kRatioAtSeveral = 16;
  const std::vector<bool> is_activation = activations_of(graph);
  OverCuts tensors(graph.nodes.size());
  OverCuts elements(graph.nodes.size());
  for (size_t value = 0; value < graph.values.size(); ++value) {
    if (!is_activation[value]) continue;
    tensors.add(sharing.made[value], sharing.last_use[value], 1);
    elements.add(sharing.made[value], sharing.last_use[value], graph.values[value].example_elements());
  }
  const std::vector<double> crossing_tensors = tensors.totals();
  const std::vector<double> crossing_elements = elements.totals();
  const std::vector<double> blocked = obstacles(graph, sharing);

  std::vector<int64_t> cuts{0};
  double made = 0;
  for (int64_t cut = 1; cut < std::ssize(graph.nodes); ++cut) {
    for (const int value : graph.nodes[cut - 1].output_values()) {
      if (is_activation[value] && operators[cut - 1].shared.empty()) made += graph.values[value].example_elements();
    }
    const double ratio = crossing_tensors[cut] > 1 ? kRatioAtSeveral : kRatioAtOneTensor;
    // A ReLU keeps its result anyway, and may be fused with what comes before it.
    if (operators[cut].name == "relu") continue;
    if (blocked[cut] > 0 || made == 0 || made < ratio * crossing_elements[cut]) continue;
    cuts.push_back(cut);
    made = 0;
  }
  cuts.push_back(std::ssize(graph.nodes));
  return cuts;
}

}  // namespace

Sharing::Sharing(const pt2::Graph& graph, const std::vector<Operator>& operators)
    : made(graph.values.size(), kBefore), last_use(graph.values.size(), kBefore), group_of_(graph.values.size()) {
  Sets sets(graph.values.size());
  for (int64_t node = 0; node < std::ssize(graph.nodes); ++node) {
    const std::vector<int> outputs = graph.nodes[node].output_values();
    for (const int value : graph.nodes[node].input_values()) last_use[value] = node;
    for (const int value : outputs) made[value] = last_use[value] = node;
    if (outputs.empty() || operators[node].shared.empty()) continue;
    for (const int value : outputs) sets.join(value, outputs.front());
    for (const int value : operators[node].shared) {
      if (graph.values[value].is_tensor) sets.join(value, outputs.front());
    }
  }
  last_use[graph.embeddings] = std::ssize(graph.nodes);

  std::map<int, int> group_of_set;
  for (int value = 0; value < std::ssize(graph.values); ++value) {
    group_of_[value] = group_of_set.try_emplace(sets.find(value), groups_.size()).first->second;
    groups_.resize(group_of_set.size(), {.first_use = std::ssize(graph.nodes)});
    groups_[group_of_[value]].values.push_back(value);
  }
  for (int64_t node = 0; node < std::ssize(graph.nodes); ++node) {
    for (const int value : graph.nodes[node].input_values()) {
      Group& group = groups_[group_of_[value]];
      group.first_use = std::min(group.first_use, node);
      group.last_use = node;
    }
    for (const int value : operators[node].written) groups_[group_of_[value]].last_write = node;
  }
}

std::vector<bool> activations_of(const pt2::Graph& graph) {
  std::vector<bool> is_activation(graph.values.size());
  is_activation[graph.input] = true;
  for (const pt2::Node& node : graph.nodes) {
    if (std::ranges::none_of(node.input_values(), [&](int value) { return is_activation[value]; })) continue;
    for (const int value : node.output_values()) is_activation[value] = graph.values[value].is_tensor;
  }
  return is_activation;
}

std::vector<Block> cut_into_blocks(const pt2::Graph& graph, const std::vector<Operator>& operators,
                                   const Sharing& sharing) {
  const std::vector<int64_t> cuts = choose_cuts(graph, operators, sharing);
  std::vector<Block> blocks;
  for (size_t index = 0; index + 1 < cuts.size(); ++index) {
    const Range nodes{cuts[index], cuts[index + 1]};
    std::set<int> used;
    std::set<int> made;
    if (index == 0) made.insert(graph.input);
    for (int64_t node = nodes.begin; node < nodes.end; ++node) {
      for (const int value : graph.nodes[node].input_values()) used.insert(value);
      for (const int value : graph.nodes[node].output_values()) made.insert(value);
    }
    Block& block = blocks.emplace_back(Block{nodes});
    for (const int value : used) {
      if (!made.contains(value)) (is_state(graph.values[value]) ? block.state : block.inputs).push_back(value);
    }
    std::ranges::copy_if(made, std::back_inserter(block.outputs),
                         [&](int value) { return sharing.last_use[value] >= nodes.end; });
  }
  return blocks;
}

}  // namespace throng::exported
