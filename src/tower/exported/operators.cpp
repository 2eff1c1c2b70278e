// Finds the operator that a node names, and checks the node against its schema.
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "core/error.hpp"
#include "tower/exported/numbers.hpp"
#include "tower/exported/program.hpp"
#include "tower/exported/random_operators.hpp"

namespace throng::exported {
namespace {

using pt2::Argument;
using Kind = Operator::Kind;

constexpr std::string_view kAten = "torch.ops.aten.";

/// Checks that hold in fp32 alone, and hints for compilers.
bool is_skipped(const std::string& name) {
  return name == "_assert_tensor_metadata" || name.starts_with("sym_constrain_range");
}

bool is_literal(const Argument* argument, double value) {
  if (argument == nullptr) return false;
  if (argument->kind == Argument::Kind::kReal) return argument->real == value;
  const bool is_number = argument->kind == Argument::Kind::kInteger || argument->kind == Argument::Kind::kBool;
  return is_number && static_cast<double>(argument->integer) == value;
}

/// Dropout is tagged as random even where its arguments turn it off.
bool draws(const c10::OperatorHandle& handle, const Operator& found, const pt2::Node& node) {
  if (!handle.hasTag(at::Tag::nondeterministic_seeded) || is_literal(node.input("train"), 0)) return false;
  if (found.name == "scaled_dot_product_attention") {
    return node.input("dropout_p") != nullptr && !is_literal(node.input("dropout_p"), 0);
  }
  return !is_literal(node.input(found.name.ends_with("dropout") ? "p" : "dropout"), 0);
}

/// LibTorch takes an enumeration as a bare integer, and would index a table with it.
bool fits_enumeration(const Argument& argument, c10::TypePtr type) {
  constexpr int64_t kMemoryFormats = 4;
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (argument.kind == Argument::Kind::kNone) return true;
  if (type->kind() == c10::TypeKind::ScalarTypeType) return argument.kind == Argument::Kind::kScalarType;
  if (type->kind() == c10::TypeKind::LayoutType) return argument.kind == Argument::Kind::kLayout;
  if (type->kind() != c10::TypeKind::MemoryFormatType) return argument.kind != Argument::Kind::kMemoryFormat;
  return argument.kind == Argument::Kind::kMemoryFormat && argument.integer >= 1 && argument.integer <= kMemoryFormats;
}

/// What is wrong with the node's arguments, or nothing.
std::string misfit(const c10::FunctionSchema& schema, const pt2::Node& node) {
  for (const Argument& given : node.inputs) {
    if (!schema.argumentIndexWithName(given.name)) return fmt::format("with the unknown argument \"{}\"", given.name);
  }
  for (const c10::Argument& parameter : schema.arguments()) {
    const Argument* given = node.input(parameter.name());
    if (given == nullptr && !parameter.default_value()) return fmt::format("without \"{}\"", parameter.name());
    if (given != nullptr && !fits_enumeration(*given, parameter.real_type())) {
      return fmt::format("with an impossible \"{}\"", parameter.name());
    }
  }
  return node.outputs.size() > std::max<size_t>(1, schema.returns().size()) ? "for more results than it has" : "";
}

void add_values(const Argument* argument, std::vector<int>& to) {
  if (argument != nullptr) std::ranges::copy(argument->values(), std::back_inserter(to));
}

void note_effects(const c10::FunctionSchema& schema, const pt2::Node& node, Operator& found) {
  for (const c10::Argument& parameter : schema.arguments()) {
    if (parameter.alias_info() == nullptr) continue;
    const bool is_written = parameter.alias_info()->isWrite();
    if (is_written) add_values(node.input(parameter.name()), found.written);
    if (!is_written || found.is_in_place || parameter.is_out()) add_values(node.input(parameter.name()), found.shared);
  }
  // These schemas do not tell all: the operators may return their input or views of it, or change a buffer.
  static const std::set<std::string> kSharing{"atleast_1d", "atleast_2d",      "atleast_3d", "broadcast_tensors",
                                              "dropout",    "feature_dropout", "einsum",     "meshgrid",
                                              "type_as"};
  if (found.kind == Kind::kOnTensors && kSharing.contains(found.name)) {
    const bool is_einsum = found.name == "einsum";
    const Argument* first = node.input(schema.arguments()[is_einsum ? 1 : 0].name());
    if (!is_einsum || first->items.size() == 1) add_values(first, found.shared);
  }
  const auto is_on = [&](const char* flag) { return node.input(flag) != nullptr && !is_literal(node.input(flag), 0); };
  found.normalises_by_batch = found.name.find("batch_norm") != std::string::npos && is_on("training");
  if ((found.normalises_by_batch && !found.name.ends_with("_functional")) || is_on("use_input_stats")) {
    add_values(node.input("running_mean"), found.written);
    add_values(node.input("running_var"), found.written);
  }
}

}  // namespace

Operator find_operator(const pt2::Graph& graph, const pt2::Node& node, const std::string& what) {
  const auto refuse = [&](std::string_view why) {
    return InputError("{} calls {}{}. Write that module without it, and export again.", what, node.describe(), why);
  };
  const size_t dot = node.target.rfind('.');
  const std::string last = node.target.substr(dot + 1);
  if (is_number_operator(node.target, node.inputs.size())) {
    return {.kind = Kind::kOnNumbers,
            .name = last,
            .shared = node.target == pt2::kChoice ? node.input_values() : std::vector<int>()};
  }
  if (!node.target.starts_with(kAten) || dot < kAten.size()) throw refuse(", which is none of PyTorch's own operators");
  const std::string name = node.target.substr(kAten.size(), dot - kAten.size());
  if (is_skipped(name)) return {.name = name};

  const bool has_underscore = name.ends_with('_') && !name.ends_with("__");
  Operator found{.kind = Kind::kOnTensors,
                 .name = has_underscore ? name.substr(0, name.size() - 1) : name,
                 .is_in_place = has_underscore || name.starts_with("__i")};
  for (const int value : node.output_values()) {
    if (std::ranges::any_of(graph.values[value].shape, &Range::empty, &pt2::Dimension::allowed)) {
      throw refuse(", whose result has a size that depends on the data, so that no memory can be planned");
    }
  }
  const std::optional<Arithmetic> arithmetic = arithmetic_of(found.name);
  if (!arithmetic) throw refuse(", which is not among the tensor operators that Throng allows");
  const auto handle = c10::Dispatcher::singleton().findSchema({"aten::" + name, last == "default" ? "" : last});
  if (!handle) throw refuse(", which the LibTorch of this Throng lacks");
  if (const std::string fault = misfit(handle->schema(), node); !fault.empty()) throw refuse(" " + fault);
  const bool has_out = std::ranges::any_of(handle->schema().arguments(), &c10::Argument::is_out);
  if (has_out && !handle->hasTag(at::Tag::pointwise))
    throw refuse(" with out=, which only elementwise operators may have");
  if (draws(*handle, found, node)) {
    if (has_out || !is_random_operator(found.name)) throw refuse(", whose random numbers Throng cannot repeat");
    found.kind = Kind::kRandom;
  }
  found.arithmetic = has_out ? Arithmetic::kAsGiven : *arithmetic;  // a cast would write to a copy
  found.handle = std::make_shared<c10::OperatorHandle>(*handle);
  note_effects(handle->schema(), node, found);
  return found;
}

}  // namespace throng::exported
