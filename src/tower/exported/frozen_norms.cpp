#include "tower/exported/frozen_norms.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "tower/exported/sharing.hpp"

namespace throng::exported {
namespace {

/// What a norm gets as its running mean and variance; nothing for another node.
std::vector<int> running_statistics(const pt2::Node& node) {
  std::vector<int> values;
  for (const char* name : {"running_mean", "running_var"}) {
    if (node.input(name) != nullptr) std::ranges::copy(node.input(name)->values(), std::back_inserter(values));
  }
  return values;
}

/// The buffer that `value` is, or that it is a copy, a view or a repetition of.
int buffer_behind(const pt2::Graph& graph, const Sharing& sharing, int value) {
  while (sharing.made[value] != Sharing::kBefore) {
    const pt2::Argument* self = graph.nodes[sharing.made[value]].input("self");
    if (self == nullptr || self->kind != pt2::Argument::Kind::kValue) break;
    value = static_cast<int>(self->integer);
  }
  return value;
}

void use_running_statistics(pt2::Node& node, Operator& called) {
  for (pt2::Argument& input : node.inputs) {
    if (input.name != "training" && input.name != "use_input_stats") continue;
    input.kind = pt2::Argument::Kind::kBool;
    input.integer = 0;
  }
  called.normalises_by_batch = false;
  called.written.clear();
}

[[noreturn]] void refuse_to_freeze(const Program& program, const std::string& what_and_why) {
  throw InputError(
      "backbone.freeze_norm_stats cannot freeze {} of {}. Set the key to false, or import the model again with "
      "PyTorch's own BatchNorm, with running statistics, in that place.",
      what_and_why, program.what);
}

/// `program` has its norms frozen already.
void refuse_other_statistics(const Program& program, const Sharing& sharing) {
  const pt2::Graph& graph = program.graph;
  std::vector<bool> follows_images(sharing.groups().size());
  follows_images[sharing.group_of(graph.input)] = true;
  const auto follows = [&](int value) { return follows_images[sharing.group_of(value)]; };
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const pt2::Node& node = graph.nodes[index];
    const Operator& called = program.operators[index];
    if (called.name == "sym_size" || std::ranges::none_of(node.input_values(), follows)) continue;
    if (called.normalises_by_batch) refuse_to_freeze(program, node.describe() + ", which has no running statistics,");
    for (const int value : called.written) {
      const pt2::Value& first = graph.values[sharing.groups()[sharing.group_of(value)].values.front()];
      if (first.source != pt2::Value::Source::kWeight) continue;
      refuse_to_freeze(program, fmt::format("\"{}\", a statistic that is kept by {}", first.record, node.describe()));
    }
    // A frozen norm's further results are its running statistics again.
    std::vector<int> results = node.output_values();
    if (!running_statistics(node).empty()) results.resize(std::min<size_t>(1, results.size()));
    for (const int value : results) follows_images[sharing.group_of(value)] = true;
  }
}

}  // namespace

std::set<std::string> freeze_norms(Program& program) {
  pt2::Graph& graph = program.graph;
  const Sharing sharing(graph, program.operators);
  std::set<std::string> frozen;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const std::vector<int> statistics = running_statistics(graph.nodes[index]);
    if (statistics.empty()) continue;
    use_running_statistics(graph.nodes[index], program.operators[index]);
    for (const int value : statistics) frozen.insert(graph.values[buffer_behind(graph, sharing, value)].record);
  }
  refuse_other_statistics(program, sharing);
  return frozen;
}

}  // namespace throng::exported
