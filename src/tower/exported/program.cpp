#include "tower/exported/program.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "tower/exported/sharing.hpp"

namespace throng::exported {
namespace {

using Source = pt2::Value::Source;

/// Takes out BatchNorm's `num_batches_tracked += 1`.
void skip_counting(const pt2::Archive& archive, Program& program) {
  const auto counts = [&](int number) {
    const pt2::Value& value = program.graph.values[number];
    return value.source == Source::kWeight && is_counter(value.record, archive.weights().at(value.record));
  };
  std::vector<bool> is_count(program.graph.values.size());
  for (size_t node = 0; node < program.operators.size(); ++node) {
    const pt2::Node& call = program.graph.nodes[node];
    Operator& called = program.operators[node];
    const auto is_of_count = [&](int value) { return is_count[value] || counts(value); };
    if (called.kind == Operator::Kind::kSkipped || std::ranges::none_of(call.input_values(), is_of_count)) continue;
    if ((called.name != "add" && called.name != "clone" && called.name != "copy") ||
        !std::ranges::all_of(call.input_values(), is_of_count)) {
      throw InputError("{} computes with num_batches_tracked, at {}. Give its BatchNorm a momentum, and export again.",
                       program.what, call.describe());
    }
    for (const int value : call.output_values()) is_count[value] = true;
    called = {};
  }
}

/// A state dict's fp32 buffers are all that a forward pass may change, since nothing else is averaged over the ranks.
std::set<std::string> find_written_buffers(const pt2::Archive& archive, const pt2::Graph& graph,
                                           const Sharing& sharing) {
  std::set<std::string> names;
  for (int number = 0; number < std::ssize(graph.values); ++number) {
    const pt2::Value& value = graph.values[number];
    const int64_t write = sharing.groups()[sharing.group_of(number)].last_write;
    if (value.source == Source::kNode || value.source == Source::kInput || write == Sharing::kBefore) continue;
    const pt2::Record* record = value.source == Source::kWeight ? &archive.weights().at(value.record) : nullptr;
    if (record == nullptr || record->is_parameter || !record->is_fp32_array()) {
      throw InputError(
          "{} changes \"{}\" as it runs, at {}. Only a persistent float32 buffer may change. Make it one, or "
          "work on a copy, and export again.",
          archive.what(), value.record, graph.nodes[write].describe());
    }
    names.insert(value.record);
  }
  return names;
}

std::vector<bool> find_gradient_paths(const Program& program, const Sharing& sharing) {
  const pt2::Graph& graph = program.graph;
  std::vector<bool> reaches(graph.values.size());
  std::vector<bool> group_reaches(sharing.groups().size());  // through a write to a view of it
  const auto mark = [&](int value) {
    if (!graph.values[value].is_tensor || !pt2::is_differentiable(graph.values[value].type)) return;
    reaches[value] = group_reaches[sharing.group_of(value)] = true;
  };
  mark(graph.embeddings);
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const pt2::Node& node = graph.nodes[index];
    const Operator& called = program.operators[index];
    const bool is_on_path = std::ranges::any_of(node.output_values(), [&](int value) {
      return called.is_in_place ? group_reaches[sharing.group_of(value)] : reaches[value];
    });
    if (!is_on_path) continue;
    for (const pt2::Argument& input : node.inputs) {
      const bool passes = node.has_gradient || (called.is_in_place && input.name == "self");
      if (passes && !stops_gradient(called.name, input.name)) std::ranges::for_each(input.values(), mark);
    }
  }
  return reaches;
}

/// With other strides, a reshape may copy where it made a view. That shows only if one of the two is then changed, and
/// the other read: by a later node, or by the backward pass if the export's own strides made a copy.
bool is_blind_to_strides(const Program& program, const Sharing& sharing) {
  std::vector<bool> is_reshaped(sharing.groups().size());
  for (int64_t node = 0; node < std::ssize(program.operators); ++node) {
    const Operator& called = program.operators[node];
    if (called.name == "as_strided" || called.name == "view_as_complex") return false;
    const bool is_view = called.name == "view" || called.name == "view_as";
    const bool may_copy = may_copy_or_view(called.name) || program.graph.nodes[node].input("memory_format") != nullptr;
    for (const int value : called.shared) {
      if (may_copy && sharing.groups()[sharing.group_of(value)].last_write > node) return false;
      if (is_view) is_reshaped[sharing.group_of(value)] = true;
    }
  }
  std::vector<int64_t> read_until(sharing.groups().size(), Sharing::kBefore);  // of the values made so far
  for (int value = 0; value < std::ssize(program.graph.values); ++value) {
    if (sharing.made[value] == Sharing::kBefore) read_until[sharing.group_of(value)] = sharing.last_use[value];
  }
  for (int64_t node = 0; node < std::ssize(program.operators); ++node) {
    for (const int value : program.operators[node].written) {
      if (is_reshaped[sharing.group_of(value)] && read_until[sharing.group_of(value)] > node) return false;
    }
    for (const int value : program.graph.nodes[node].output_values()) {
      int64_t& until = read_until[sharing.group_of(value)];
      until = std::max(until, sharing.last_use[value]);
    }
  }
  return true;
}

std::string find_sign_of_training(const Program& program) {
  const std::vector<bool> is_activation = activations_of(program.graph);
  for (size_t node = 0; node < program.operators.size(); ++node) {
    const Operator& called = program.operators[node];
    // Weight standardisation is a BatchNorm of the weights.
    const bool mixes_samples =
        called.normalises_by_batch &&
        std::ranges::any_of(program.graph.nodes[node].input_values(), [&](int value) { return is_activation[value]; });
    if (!mixes_samples && called.kind != Operator::Kind::kRandom) continue;
    return fmt::format("{} {}", program.graph.nodes[node].describe(),
                       called.normalises_by_batch ? "normalises by its batch" : "draws random numbers");
  }
  return program.written_buffers.empty() ? "" : fmt::format("it changes \"{}\"", *program.written_buffers.begin());
}

/// The multiplications and additions for each element of a product's result.
double flops_per_element(const pt2::Graph& graph, const pt2::Node& node, const std::string& name) {
  const auto shape_of = [&](const char* parameter) {
    const std::vector<int> values =
        node.input(parameter) == nullptr ? std::vector<int>() : node.input(parameter)->values();
    return values.empty() ? std::vector<pt2::Dimension>() : graph.values[values.front()].shape;
  };
  if (const std::vector<pt2::Dimension> weight = shape_of("weight"); weight.size() > 1) {
    return 2 * pt2::Value{.shape = {weight.begin() + 1, weight.end()}}.example_elements();
  }
  for (const char* right_factor : {"key", "other", "mat2", "batch2"}) {
    const std::vector<pt2::Dimension> shape = shape_of(right_factor);
    const double products = name == "scaled_dot_product_attention" ? 2 : 1;
    if (shape.size() > 1) return 2 * products * static_cast<double>(shape[shape.size() - 2].example);
  }
  return 0;
}

double example_batch(const pt2::Graph& graph) {
  return static_cast<double>(graph.values[graph.input].shape[0].example);
}

}  // namespace

bool is_counter(const std::string& name, const pt2::Record& record) {
  return name.ends_with("num_batches_tracked") && record.type == pt2::ScalarType::kInt64 && record.shape.empty();
}

Program::Program(const pt2::Archive& archive, const pt2::GraphMembers& members)
    : what(archive.what()), graph(pt2::read_graph(archive, members)), releases(graph.nodes.size()) {
  for (const pt2::Node& node : graph.nodes) operators.push_back(find_operator(graph, node, what));
  if (!activations_of(graph)[graph.embeddings]) archive.fail("its output does not depend on its input");
  skip_counting(archive, *this);
  const Sharing sharing(graph, operators);
  for (int value = 0; value < std::ssize(graph.values); ++value) {
    const int64_t last_use = sharing.last_use[value];
    if (last_use != Sharing::kBefore && value != graph.embeddings) releases[last_use].push_back(value);
  }
  blocks = cut_into_blocks(graph, operators, sharing);
  written_buffers = find_written_buffers(archive, graph, sharing);
  reaches_output = find_gradient_paths(*this, sharing);
  takes_any_strides = is_blind_to_strides(*this, sharing);
  sign_of_training = find_sign_of_training(*this);
}

double Program::flops_per_sample() const {
  double flops = 0;
  for (size_t node = 0; node < operators.size(); ++node) {
    if (operators[node].arithmetic != Arithmetic::kProduct) continue;
    for (const int value : graph.nodes[node].output_values()) {
      flops +=
          graph.values[value].example_elements() * flops_per_element(graph, graph.nodes[node], operators[node].name);
    }
  }
  return flops / example_batch(graph);
}

double Program::elements_per_sample() const {
  const std::vector<bool> is_activation = activations_of(graph);
  double largest = 0;
  for (size_t value = 0; value < graph.values.size(); ++value) {
    if (is_activation[value]) largest = std::max(largest, graph.values[value].example_elements());
  }
  return largest / example_batch(graph);
}

}  // namespace throng::exported
