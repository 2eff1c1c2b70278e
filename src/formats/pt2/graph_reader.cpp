// From the JSON of an exported program to a Graph. The subgraphs of no_grad, autocast and cond are inlined.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "formats/pt2/graph.hpp"
#include "formats/pt2/json.hpp"

namespace throng::pt2 {
namespace {

using Kind = Argument::Kind;
using Source = Value::Source;

/// Since PyTorch 2.6 the minor versions have only added fields and kinds of argument, which are refused by name.
constexpr int64_t kSchemaMajor = 8;
constexpr int64_t kLargestSize = int64_t{1} << 40;
constexpr std::string_view kHigherOrder = "torch.ops.higher_order.";
constexpr std::string_view kWrapIt = "Wrap the model in a module that does, or let throng-import do so.";

Argument value_argument(int value, std::string name = {}) {
  return {.kind = Kind::kValue, .integer = value, .name = std::move(name)};
}

double real(const Json& number) {
  if (number == "Infinity") return INFINITY;
  if (number == "-Infinity") return -INFINITY;
  return number == "NaN" ? NAN : number.get<double>();
}

/// The stack is "KEY,PATH,CLASS" for each module that has been entered, with semicolons between.
std::string module_of(const Json& node) {
  const std::string stack = node.at("metadata").value("nn_module_stack", "");
  const size_t begin = stack.find(',', stack.rfind(';') + 1) + 1;
  const std::string path = stack.substr(begin, stack.find(',', begin) - begin);
  return path.starts_with("_empty_nn_module_stack") ? "" : path;
}

/// A graph or subgraph, which has names of its own.
struct Scope {
  const Json& graph;
  Node context;  ///< what its nodes inherit: has_gradient, is_fp32 and only_if
  std::map<std::string, int> names;
};

class GraphReader {
 public:
  GraphReader(const Archive& archive, const Json& program, const GraphMembers& members)
      : archive_(archive),
        program_(program),
        takes_tokens_(members.takes_tokens),
        graph_{.constants = archive.constants(members)} {}

  Graph read() {
    if (const int64_t major = integer(program_.at("schema_version").at("major")); major != kSchemaMajor) {
      throw InputError("{} has version {} of torch.export's schema, and Throng reads {}. Export it with PyTorch 2.10.",
                       archive_.what(), major, kSchemaMajor);
    }
    const Json& module = program_.at("graph_module");
    Scope scope{module.at("graph")};
    for (const Json& input : items(module.at("signature").at("input_specs"))) read_input(scope, input);
    takes_tokens_ ? check_tokens() : check_images();
    graph_.guards = program_.value("guards_code", std::vector<std::string>());
    read_changed_buffers(scope, module.at("signature").at("output_specs"));
    for (const Json& node : items(scope.graph.at("nodes"))) read_node(scope, node);
    read_outputs(scope, module.at("signature").at("output_specs"));
    return std::move(graph_);
  }

 private:
  /// The schema's unions are objects with one field, whose name is the kind.
  std::pair<const std::string&, const Json&> alternative(const Json& json) const {
    if (fields(json).size() != 1) archive_.fail("its graph has a field of no clear kind");
    return {fields(json).begin()->first, fields(json).begin()->second};
  }

  [[noreturn]] void refuse(std::string_view thing) const {
    throw InputError("{} has {}, which Throng does not know. Write the model without it, and export again.",
                     archive_.what(), thing);
  }

  // ---- Values

  Dimension read_dimension(const Json& size) const {
    const bool is_fixed = size.contains("as_int");
    const Json& stated = is_fixed ? size : size.at("as_expr").at("hint");
    if (stated.is_null()) return {};
    const int64_t example = integer(stated.at("as_int"));
    if (example < 0 || example > kLargestSize) archive_.fail("its graph has an impossible size");
    Dimension dimension{example, {example, example + 1}};
    if (is_fixed) return dimension;

    // Only a plain symbol is free. An expression, such as twice a symbol, stays at its example.
    constexpr std::string_view kSymbol = "Symbol('";
    const std::string& expression = text(size.at("as_expr").at("expr_str"));
    if (!expression.starts_with(kSymbol)) return dimension;
    const std::string symbol = expression.substr(kSymbol.size(), expression.find("',") - kSymbol.size());
    const Json bounds = program_.at("range_constraints").value(symbol, Json::object());
    const auto bound = [&](const char* name, int64_t otherwise) {
      return bounds.value(name, Json()).is_null() ? otherwise
                                                  : std::clamp<int64_t>(integer(bounds.at(name)), 1, kLargestSize);
    };
    dimension.allowed = {std::min(example, bound("min_val", 1)), std::max(example, bound("max_val", kLargestSize)) + 1};
    return dimension;
  }

  int add_value(Value value) {
    graph_.values.push_back(std::move(value));
    return static_cast<int>(graph_.values.size()) - 1;
  }

  void bind(Scope& scope, const std::string& name, int value) const {
    if (!scope.names.emplace(name, value).second) archive_.fail(fmt::format("its graph defines \"{}\" twice", name));
  }

  int define(Scope& scope, const std::string& name, bool is_tensor, Source source = Source::kNode) {
    Value value{.source = source, .is_tensor = is_tensor};
    if (is_tensor) {
      const Json& meta = scope.graph.at("tensor_values").at(name);
      check_layout(archive_, meta.at("layout"));
      value.type = scalar_type(archive_, meta.at("dtype"));
      for (const Json& size : items(meta.at("sizes"))) value.shape.push_back(read_dimension(size));
    }
    bind(scope, name, add_value(std::move(value)));
    return scope.names.at(name);
  }

  int find(const Scope& scope, const std::string& name) const {
    const auto found = scope.names.find(name);
    if (found == scope.names.end()) archive_.fail(fmt::format("its graph uses \"{}\" before it defines it", name));
    return found->second;
  }

  // ---- Arguments

  /// `number(name, is_tensor)` gives the number of a value that the argument names.
  template <class Number>
  Argument read_argument(const Json& json, const Number& number) const {
    const auto [kind, content] = alternative(json);
    return read_argument(kind, content, number);
  }

  template <class Number>
  Argument read_argument(const std::string& kind, const Json& content, const Number& number) const {
    if (kind == "as_none") return {};
    if (kind == "as_tensor") return value_argument(number(text(content.at("name")), true));
    if (kind == "as_name") return value_argument(number(text(content), false));
    if (kind == "as_int") return {.kind = Kind::kInteger, .integer = integer(content)};
    if (kind == "as_float") return {.kind = Kind::kReal, .real = real(content)};
    if (kind == "as_bool") return {.kind = Kind::kBool, .integer = content.get<bool>() ? 1 : 0};
    if (kind == "as_string") return {.kind = Kind::kText, .text = text(content)};
    if (kind == "as_device") return {.kind = Kind::kDevice};
    if (kind == "as_memory_format") return {.kind = Kind::kMemoryFormat, .integer = integer(content)};
    if (kind == "as_scalar_type") {
      return {.kind = Kind::kScalarType, .integer = static_cast<int64_t>(scalar_type(archive_, content))};
    }
    if (kind == "as_layout") {
      check_layout(archive_, content);
      return {.kind = Kind::kLayout};
    }
    if (kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool" || kind == "as_optional_tensor") {
      return read_argument(content, number);
    }
    if (!kind.ends_with('s') || !content.is_array()) refuse(fmt::format("an argument of the kind {}", kind));
    Argument list{.kind = Kind::kList};
    for (const Json& item : content) list.items.push_back(read_argument(kind.substr(0, kind.size() - 1), item, number));
    return list;
  }

  Argument read_use(const Scope& scope, const Json& json) const {
    return read_argument(json, [&](const std::string& name, bool /*is_tensor*/) { return find(scope, name); });
  }

  int used_value(const Scope& scope, const Json& json) const {
    const Argument argument = read_use(scope, json);
    if (argument.kind != Kind::kValue) refuse("a subgraph that takes or gives something other than tensors and sizes");
    return static_cast<int>(argument.integer);
  }

  /// The names that `arguments` define, lists laid flat.
  std::vector<std::string> names_in(const Json& arguments) const {
    std::vector<std::string> names;
    for (const Json& argument : items(arguments)) {
      read_argument(argument, [&](const std::string& name, bool /*is_tensor*/) {
        names.push_back(name);
        return 0;
      });
    }
    return names;
  }

  void bind_all(Scope& scope, const Json& arguments, const std::vector<int>& values) const {
    const std::vector<std::string> names = names_in(arguments);
    if (names.size() != values.size()) archive_.fail("a subgraph does not match its call");
    for (size_t i = 0; i < names.size(); ++i) bind(scope, names[i], values[i]);
  }

  // ---- Nodes

  void read_node(Scope& scope, const Json& json) {
    Node node = scope.context;
    node.target = text(json.at("target"));
    if (const std::string module = module_of(json); !module.empty()) node.module = module;
    if (node.target.starts_with(kHigherOrder))
      return bind_all(scope, json.at("outputs"), inline_call(scope, node, json));
    for (const Json& input : items(json.at("inputs"))) {
      node.inputs.emplace_back(read_use(scope, input.at("arg"))).name = text(input.at("name"));
    }
    for (const Json& output : items(json.at("outputs"))) {
      node.outputs.push_back(read_argument(
          output, [&](const std::string& name, bool is_tensor) { return define(scope, name, is_tensor); }));
    }
    graph_.nodes.push_back(std::move(node));
  }

  /// Adds the nodes of a subgraph, and returns its results.
  std::vector<int> inline_graph(const Json& argument, const Node& context, const std::vector<int>& operands) {
    Scope inner{argument.at("arg").at("as_graph").at("graph"), context};
    bind_all(inner, inner.graph.at("inputs"), operands);
    for (const Json& node : items(inner.graph.at("nodes"))) read_node(inner, node);
    std::vector<int> results;
    for (const Json& output : items(inner.graph.at("outputs"))) results.push_back(used_value(inner, output));
    return results;
  }

  std::vector<int> inline_call(const Scope& scope, Node call, const Json& json) {
    const Json& inputs = json.at("inputs");
    const std::string name = call.target.substr(kHigherOrder.size());
    if (name == "cond") return inline_branches(scope, call, inputs);
    size_t graph_at = 1;
    if (name == "wrap_with_set_grad_enabled") {
      call.has_gradient = inputs.at(0).at("arg").at("as_bool").get<bool>();
    } else if (name == "wrap_with_autocast") {
      // The run's precision takes the place of any that the model asks for, but where it asks for none.
      call.is_fp32 = !inputs.at(2).at("arg").at("as_bool").get<bool>();
      graph_at = 4;
    } else {
      refuse(call.describe());
    }
    std::vector<int> operands;
    for (size_t i = graph_at + 1; i < inputs.size(); ++i) operands.push_back(used_value(scope, inputs.at(i).at("arg")));
    return inline_graph(inputs.at(graph_at), call, operands);
  }

  int add_node(Node node, std::string target, std::vector<Argument> inputs, const Value& like = {}) {
    node.target = std::move(target);
    node.inputs = std::move(inputs);
    node.outputs = {value_argument(add_value({.is_tensor = like.is_tensor, .type = like.type, .shape = like.shape}))};
    return static_cast<int>(graph_.nodes.emplace_back(std::move(node)).outputs[0].integer);
  }

  std::vector<int> inline_branches(const Scope& scope, const Node& call, const Json& inputs) {
    const std::vector<int> operands = read_use(scope, inputs.at(3).at("arg")).values();
    Node if_true = call;
    Node if_false = call;
    if_true.only_if = add_node(call, kTruthOf, {read_use(scope, inputs.at(0).at("arg"))});
    const Argument condition = value_argument(if_true.only_if);
    if_false.only_if = add_node(call, "torch.sym_not", {condition});
    std::vector<int> results = inline_graph(inputs.at(1), if_true, operands);
    const std::vector<int> others = inline_graph(inputs.at(2), if_false, operands);
    if (results.size() != others.size()) archive_.fail("the two branches of a torch.cond differ in their results");
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = add_node(call, kChoice, {condition, value_argument(results[i]), value_argument(others[i])},
                            graph_.values[results[i]]);
    }
    return results;
  }

  // ---- The signature

  void read_input(Scope& scope, const Json& spec) {
    const auto [kind, content] = alternative(spec);
    if (kind == "constant_input") return;  // export has written its value into the nodes
    if (kind == "user_input") {
      if (!content.at("arg").contains("as_tensor")) return;
      if (graph_.input != kNoValue) {
        if (takes_tokens_) archive_.fail("its text side takes several tensors");
        throw InputError("{} takes several tensors, and a tower takes the images alone. {}", archive_.what(), kWrapIt);
      }
      graph_.input = define(scope, text(content.at("arg").at("as_tensor").at("name")), true, Source::kInput);
      return;
    }
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") refuse("an input of the kind " + kind);
    const std::string& record = text(content.at(kind + "_name"));
    const bool is_weight = kind != "tensor_constant" && archive_.weights().contains(record);
    if (!is_weight && !graph_.constants.contains(record)) archive_.fail(fmt::format("it lacks \"{}\"", record));
    const int number =
        define(scope, text(content.at("arg").at("name")), true, is_weight ? Source::kWeight : Source::kConstant);
    Value& value = graph_.values[number];
    value.record = record;
    const Record& stored = (is_weight ? archive_.weights() : graph_.constants).at(record);
    if (stored.type != value.type || !std::ranges::equal(stored.shape, value.shape, {}, {}, &Dimension::example)) {
      archive_.fail(fmt::format("\"{}\" has another type or shape than its graph expects", record));
    }
    state_[record] = {number, text(content.at("arg").at("name"))};
  }

  static std::vector<int64_t> example_shape(const Value& value) {
    std::vector<int64_t> shape(value.shape.size());
    std::ranges::transform(value.shape, shape.begin(), &Dimension::example);
    return shape;
  }

  void check_images() const {
    const Value images = graph_.input == kNoValue ? Value{} : graph_.values[graph_.input];
    if (images.shape.size() != 4 || images.shape[1].example != 3 || images.example_elements() == 0) {
      throw InputError("{} takes a tensor of the shape {}, and a tower takes [images, 3, height, width]. {}",
                       archive_.what(), example_shape(images), kWrapIt);
    }
    if (images.type != ScalarType::kFloat32) {
      throw InputError("{} does not take its images in float32. Export model.float() with such an example.",
                       archive_.what());
    }
  }

  void check_tokens() const {
    const Value tokens = graph_.input == kNoValue ? Value{} : graph_.values[graph_.input];
    if (tokens.shape.size() != 2 || tokens.type != ScalarType::kInt64 || tokens.example_elements() == 0) {
      archive_.fail("its text side does not take [captions, tokens] in int64");
    }
  }

  bool is_row_for_each_sample(const Value& value) const {
    const Dimension& batch = graph_.values[graph_.input].shape[0];
    const auto is_one = [](const Dimension& dimension) { return dimension.is_fixed() && dimension.example == 1; };
    return value.shape.size() >= 2 && is_differentiable(value.type) && value.shape[0].example == batch.example &&
           value.shape[0].allowed == batch.allowed && value.shape[1].is_fixed() && value.shape[1].example > 0 &&
           std::ranges::all_of(std::span(value.shape).subspan(2), is_one);
  }

  /// run_decompositions() turns a write to a buffer into an output. The nodes then read a copy, which autograd may
  /// keep.
  void read_changed_buffers(Scope& scope, const Json& specs) {
    for (const Json& spec : items(specs)) {
      const auto [kind, content] = alternative(spec);
      if (kind != "buffer_mutation" || !state_.contains(text(content.at("buffer_name")))) continue;
      const auto& [buffer, name] = state_.at(text(content.at("buffer_name")));
      scope.names[name] =
          add_node({}, "torch.ops.aten.clone.default", {value_argument(buffer, "self")}, graph_.values[buffer]);
    }
  }

  void read_outputs(const Scope& scope, const Json& specs) {
    std::vector<int> outputs;
    for (const Json& spec : items(specs)) {
      const auto [kind, content] = alternative(spec);
      if (kind == "user_output") {
        std::ranges::copy(read_use(scope, content.at("arg")).values(), std::back_inserter(outputs));
      } else if (kind == "buffer_mutation" && state_.contains(text(content.at("buffer_name")))) {
        const int buffer = state_.at(text(content.at("buffer_name"))).first;
        const int update = find(scope, text(content.at("arg").at("name")));
        add_node({.has_gradient = false}, "torch.ops.aten.copy_.default",
                 {value_argument(buffer, "self"), value_argument(update, "src")}, graph_.values[buffer]);
      } else {
        refuse("an output of the kind " + kind);
      }
    }
    if (outputs.size() != 1 || !is_row_for_each_sample(graph_.values[outputs[0]])) {
      if (takes_tokens_) archive_.fail("its text side does not give one tensor of [captions, dimensions]");
      std::vector<std::vector<int64_t>> shapes;
      shapes.reserve(outputs.size());
      for (const int output : outputs) shapes.push_back(example_shape(graph_.values[output]));
      throw InputError("{} gives {} for {} images, and a tower gives one tensor of [images, dimensions]. {}",
                       archive_.what(), shapes.empty() ? "nothing" : fmt::format("{}", fmt::join(shapes, " and ")),
                       graph_.values[graph_.input].shape[0].example, kWrapIt);
    }
    graph_.embeddings = outputs[0];
  }

  const Archive& archive_;
  const Json& program_;
  bool takes_tokens_;
  Graph graph_;
  std::map<std::string, std::pair<int, std::string>> state_;  ///< each record's value, and its name in the graph
};

}  // namespace

Graph read_graph(const Archive& archive, const GraphMembers& members) {
  return read_json(archive, members.graph,
                   [&](const Json& program) { return GraphReader(archive, program, members).read(); });
}

}  // namespace throng::pt2
