#include "tower/exported/interpreter.hpp"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>

#include <array>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "device/aten.hpp"
#include "tower/exported/lookup.hpp"
#include "tower/exported/numbers.hpp"
#include "tower/exported/precision.hpp"
#include "tower/exported/unchecked.hpp"

namespace throng::exported {
namespace {

using pt2::Argument;
using Kind = Argument::Kind;

c10::TypePtr without_optional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

/// One node's call.
class NodeCall {
 public:
  NodeCall(const Bound& bound, int64_t index, const Method& method, Frame& frame)
      : bound_(bound),
        node_(bound.program.graph.nodes[index]),
        called_(bound.program.operators[index]),
        index_(index),
        method_(method),
        frame_(frame),
        narrows_(method.type != DType::kFloat32 && !node_.is_fp32 && called_.arithmetic == Arithmetic::kProduct) {}

  /// Returns the last node that it has done the work of: a later one, if it took a pattern.
  int64_t run() const {
    const at::AutoGradMode recording(at::GradMode::is_enabled() && node_.has_gradient);
    Stack stack;
    if (called_.kind == Operator::Kind::kOnNumbers) {
      for (const Argument& input : node_.inputs) stack.push_back(plain(input));
      stack = {compute_number(called_.name, stack)};
    } else {
      for (const c10::Argument& parameter : called_.handle->schema().arguments())
        stack.push_back(argument_for(parameter));
      if (method_.type != DType::kFloat32)
        cast_arguments(called_, narrows_ ? scalar_type(method_.type) : at::kFloat, stack);
      if (const auto fused =
              method_.fuses ? call_fused({bound_, method_, index_, stack, frame_.values}) : std::nullopt) {
        store(bound_.program.graph.nodes[fused->last_node].outputs.front(), fused->result);
        ++frame_.fused[fused->name];
        return fused->last_node;
      }
      call(stack);
    }
    for (size_t result = 0; result < std::min(node_.outputs.size(), stack.size()); ++result) {
      store(node_.outputs[result], stack[result]);
    }
    return index_;
  }

 private:
  c10::IValue plain(const Argument& argument) const {
    constexpr std::array kFormats{at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast,
                                  at::MemoryFormat::ChannelsLast3d, at::MemoryFormat::Preserve};
    switch (argument.kind) {
      case Kind::kValue:
        return narrows_ && bound_.narrowed[argument.integer].defined() ? bound_.narrowed[argument.integer]
                                                                       : frame_.values[argument.integer];
      case Kind::kInteger:
        return argument.integer;
      case Kind::kReal:
        return argument.real;
      case Kind::kBool:
        return argument.integer != 0;
      case Kind::kText:
        return argument.text;
      case Kind::kScalarType:
        return torch_type(static_cast<pt2::ScalarType>(argument.integer));
      case Kind::kMemoryFormat:
        TORCH_CHECK(argument.integer >= 1 && argument.integer <= std::ssize(kFormats), "no such memory format");
        return kFormats[argument.integer - 1];
      case Kind::kLayout:
        return at::kStrided;
      default:
        return {};
    }
  }

  /// Python lets a number stand for a tensor, an integer for a real, and one size for all dimensions.
  c10::IValue converted(const Argument& argument, const c10::TypePtr& wanted, int repeats = 1) const {
    const c10::TypePtr type = without_optional(wanted);
    if (const auto list_type = type->cast<c10::ListType>(); list_type && argument.kind != Kind::kNone) {
      c10::impl::GenericList list(list_type->getElementType());
      const std::vector<Argument> repeated(argument.kind == Kind::kList ? 0 : repeats, argument);
      for (const Argument& item : argument.kind == Kind::kList ? argument.items : repeated) {
        list.push_back(converted(item, list_type->getElementType()));
      }
      return list;
    }
    c10::IValue value = plain(argument);
    if (value.isScalar() && type->kind() == c10::TypeKind::TensorType)
      value = at::native::wrapped_scalar_tensor(value.toScalar());
    if (value.isScalar() && type->kind() == c10::TypeKind::FloatType) value = value.toScalar().toDouble();
    if (value.isScalar() && type->kind() == c10::TypeKind::BoolType) value = value.toScalar().toBool();
    if (value.isNone() && wanted->kind() == c10::TypeKind::OptionalType) return value;
    // A list's items are read without a check of their type.
    const bool fits =
        type->kind() == c10::TypeKind::NumberType ? value.isScalar() : value.type()->kind() == type->kind();
    TORCH_CHECK(fits, "it was given ", value.tagKind(), " where it takes ", type->str());
    return value;
  }

  /// The export wrote its own device into the graph.
  c10::IValue argument_for(const c10::Argument& parameter) const {
    if (without_optional(parameter.type())->kind() == c10::TypeKind::DeviceObjType) {
      return tensor_options(method_.space, DType::kFloat32).device();
    }
    const Argument* given = parameter.name() == "pin_memory" ? nullptr : node_.input(parameter.name());
    if (given == nullptr) return parameter.default_value().value_or(c10::IValue());
    return converted(*given, parameter.type(), parameter.N().value_or(1));
  }

  void call(Stack& stack) const {
    if (called_.kind == Operator::Kind::kRandom) {
      Draws draws = frame_.draws;
      draws.random = draws.random.forked(index_);
      return call_random_operator(called_, draws, stack);
    }
    if (narrows_ && method_.widens_products && called_.name != "prelu") return call_widened(called_, stack);
    if (called_.name == "embedding" && node_.input("weight")->kind == Kind::kValue) {
      const at::Tensor& total = bound_.gradients[node_.input("weight")->integer];
      if (total.defined()) return call_lookup(called_, total, stack);
    }
    // A view was possible with the export's strides, but channels-last tensors and a GPU's attention have others.
    if (bound_.program.takes_any_strides && (called_.name == "view" || called_.name == "view_as")) {
      const c10::IValue& shape = stack.back();
      if (shape.isIntList() || shape.isTensor()) {
        stack = {
            stack.front().toTensor().reshape(shape.isTensor() ? shape.toTensor().sizes().vec() : shape.toIntVector())};
        return;
      }
    }
    call_checked(called_, stack);
  }

  void store(const Argument& output, const c10::IValue& result) const {
    if (output.kind == Kind::kValue) frame_.values[output.integer] = result;
    if (output.kind != Kind::kList) return;
    TORCH_CHECK(result.toListRef().size() == output.items.size(),
                "it gave another number of results than in the export");
    for (size_t item = 0; item < output.items.size(); ++item) store(output.items[item], result.toListRef()[item]);
  }

  const Bound& bound_;
  const pt2::Node& node_;
  const Operator& called_;
  int64_t index_;
  const Method& method_;
  Frame& frame_;
  bool narrows_;
};

bool is_taken(const pt2::Node& node, const Frame& frame) {
  return node.only_if == pt2::kNoValue || (frame.values[node.only_if].isBool() && frame.values[node.only_if].toBool());
}

}  // namespace

void run_nodes(const Bound& bound, Range nodes, const Method& method, Frame& frame) {
  const Program& program = bound.program;
  int64_t last_done = nodes.begin - 1;
  for (int64_t index = nodes.begin; index < nodes.end; ++index) {
    const pt2::Node& node = program.graph.nodes[index];
    const bool is_left = index > last_done && program.operators[index].kind != Operator::Kind::kSkipped;
    if (is_left && (method.is_rehearsal || is_taken(node, frame))) {
      try {
        last_done = NodeCall(bound, index, method, frame).run();
      } catch (const std::exception& error) {
        if (!is_fault_of_graph(error)) throw;
        throw InputError("{} fails at {}: {}. Check that PyTorch runs the file on such a batch, or export it again.",
                         program.what, node.describe(), message_of(error));
      }
    }
    for (const int value : program.releases[index]) frame.values[value] = {};
    beat();
  }
}

bool is_fault_of_graph(const std::exception& error) {
  return dynamic_cast<const Error*>(&error) == nullptr && dynamic_cast<const std::bad_alloc*>(&error) == nullptr &&
         dynamic_cast<const c10::OutOfMemoryError*>(&error) == nullptr;
}

at::ScalarType torch_type(pt2::ScalarType type) {
  constexpr std::array kTypes{at::kByte,          at::kChar,  at::kShort,   at::kInt,         at::kLong,
                              at::kHalf,          at::kFloat, at::kDouble,  at::kComplexHalf, at::kComplexFloat,
                              at::kComplexDouble, at::kBool,  at::kBFloat16};
  return kTypes.at(static_cast<size_t>(type) - 1);
}

}  // namespace throng::exported
