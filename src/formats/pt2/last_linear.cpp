#include "formats/pt2/last_linear.hpp"

#include <algorithm>

#include "formats/pt2/description.hpp"
#include "formats/pt2/json.hpp"

namespace throng::pt2 {
namespace {

/// The parameter by which such a call takes its features, if it is a linear layer. run_decompositions() makes addmm.
const char* features_parameter(const std::string& target) {
  if (target == "torch.ops.aten.linear.default") return "input";
  return target == "torch.ops.aten.addmm.default" ? "mat1" : nullptr;
}

/// The argument that holds the features, if the argument `result` comes from a linear layer; otherwise null.
Json features_behind(const Json& graph, const Json& result) {
  for (const Json& node : items(graph.at("nodes"))) {
    const char* parameter = features_parameter(text(node.at("target")));
    if (parameter == nullptr || node.at("outputs").at(0) != result) continue;
    for (const Json& input : items(node.at("inputs"))) {
      if (input.at("name") == parameter) return input.at("arg");
    }
  }
  return nullptr;
}

/// The layer stays in the graph, with nothing that reads it.
std::optional<std::string> ending_before_linear(Json program) {
  Json& module = program.at("graph_module");
  Json& specs = module.at("signature").at("output_specs");
  for (size_t index = 0; index < specs.size(); ++index) {
    if (!specs.at(index).contains("user_output")) continue;
    Json& result = specs.at(index).at("user_output").at("arg");
    const Json features = features_behind(module.at("graph"), result);
    if (features.is_null()) break;
    module.at("graph").at("outputs").at(index) = result = features;
    return program.dump();
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> last_linear_module(const Graph& graph) {
  const auto last = std::ranges::find(graph.nodes, std::vector{graph.embeddings}, &Node::output_values);
  if (last == graph.nodes.end() || features_parameter(last->target) == nullptr) return std::nullopt;
  return last->module;
}

std::optional<std::string> definition_before_last_linear(const Archive& archive) {
  std::map<std::string, std::string> replaced;
  for (const GraphMembers& mode : {kMainGraph, kTrainingGraph}) {
    if (!archive.has(mode.graph)) continue;
    std::optional<std::string> graph = read_json(archive, mode.graph, ending_before_linear);
    if (!graph) return std::nullopt;
    replaced[mode.graph] = std::move(*graph);
  }
  if (std::optional<Description> description = read_description(archive); description && description->text) {
    description->text.reset();
    replaced[kDescriptionMember] = to_json(*description);
  }
  return definition_of(archive, replaced);
}

}  // namespace throng::pt2
