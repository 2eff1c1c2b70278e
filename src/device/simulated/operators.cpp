// Any ATen operator on the simulated GPU. Its results' shapes are needed at once and its values only later, so it runs
// twice on the CPU: now on zeros, and on the real memory when the stream gets there.
#include <ATen/Context.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "device/simulated/backend.hpp"
#include "simulator/stream.hpp"

namespace throng {
namespace {

using Values = std::vector<c10::IValue>;

/// The arguments, with `change` applied to every tensor and the CPU in place of any device.
template <class Change>
c10::IValue for_the_cpu(const c10::IValue& value, const Change& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (value.isDevice()) return c10::Device(c10::kCPU);
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) list.push_back(for_the_cpu(element, change));
  return list;
}

template <class Change>
Values all_for_the_cpu(Values values, const Change& change) {
  for (c10::IValue& value : values) value = for_the_cpu(value, change);
  return values;
}

/// As under CUDA, the only host tensor that an operator takes is a single number, which is read at the launch.
at::Tensor operand(const at::Tensor& tensor) {
  if (!tensor.is_cpu()) return host_view(tensor);
  require(tensor.dim() == 0, "an operator on the GPU must not be given a tensor in host memory");
  return tensor;
}

at::Tensor stand_in(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return operand(tensor);
  const at::Tensor memory = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
  std::fill_n(static_cast<std::byte*>(memory.data_ptr()), memory.storage().nbytes(), std::byte{});
  return memory;
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

/// Keeps the 10 bits of mantissa that TF32 has.
at::Tensor rounded_to_tf32(const at::Tensor& factor) {
  return factor.view(at::kInt).add(1 << 12).bitwise_and_(-(1 << 13)).view(at::kFloat);
}

/// One call of a CPU operator. A product is worked as tensor cores work it: its sums are fp32 whatever its factors are.
class CpuCall {
 public:
  explicit CpuCall(const c10::OperatorHandle& op) : op_(op) {
    static const std::set<std::string> kMatrixProducts{"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"};
    const bool convolves = op.schema().name().starts_with("aten::convolution");
    is_product_ = convolves || kMatrixProducts.contains(op.schema().name());
    in_tf32_ = convolves ? at::globalContext().allowTF32CuDNN() : at::globalContext().allowTF32CuBLAS();
  }

  Values operator()(Values arguments) const {
    const c10::InferenceMode no_autograd;
    if (is_product_) return multiply(std::move(arguments));
    op_.callBoxed(arguments);
    return arguments;
  }

 private:
  Values multiply(Values arguments) const {
    const std::vector<c10::Argument>& schema = op_.schema().arguments();
    const at::ScalarType type = arguments[0].toTensor().scalar_type();
    const at::ScalarType sum_type = c10::promoteTypes(type, at::kFloat);
    const at::Tensor out = is_written(schema.back()) ? arguments.back().toTensor() : at::Tensor();
    const bool adds = op_.schema().name().find("add") != std::string::npos;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool is_factor = !is_written(schema[i]) && schema[i].name() != "bias" && !(adds && i == 0);
      arguments[i] = for_the_cpu(arguments[i], [&](const at::Tensor& tensor) {
        return in_tf32_ && is_factor && type == at::kFloat ? rounded_to_tf32(tensor) : tensor.to(sum_type);
      });
    }
    // Only CUDA has the overloads that name their result's type. With fp32 factors the plain ones do the same.
    const bool names_type = op_.schema().overload_name() == "dtype_out";
    if (names_type) arguments.erase(arguments.begin() + op_.schema().argumentIndexWithName("out_dtype").value_or(0));
    (names_type ? c10::Dispatcher::singleton().findSchemaOrThrow(op_.schema().name().c_str(), "out") : op_)
        .callBoxed(arguments);
    if (out.defined()) return {out.resize_as_(arguments[0].toTensor()).copy_(arguments[0].toTensor())};
    return all_for_the_cpu(std::move(arguments), [&](const at::Tensor& result) { return result.to(type); });
  }

  c10::OperatorHandle op_;
  bool is_product_;
  bool in_tf32_;
};

/// The arguments that the operator writes, if it returns those.
Values written_arguments(const c10::FunctionSchema& schema, const Values& arguments) {
  Values written;
  for (size_t i = 0; i < arguments.size() && !schema.returns().empty(); ++i) {
    if (is_written(schema.arguments()[i])) written.push_back(arguments[i]);
  }
  return written;
}

bool is_empty_tensor(const c10::IValue& value) { return value.isTensor() && value.toTensor().numel() == 0; }

/// Results on the device, with the shapes of a rehearsal's.
Values allocate_like(const c10::OperatorHandle& op, Values rehearsed) {
  for (c10::IValue& result : rehearsed) {
    if (!result.isTensor()) throw Error("the simulated GPU lacks {}, which returns no tensor.", op.schema().name());
    const at::Tensor like = result.toTensor();
    if (!like.defined()) continue;
    result = at::empty_strided(like.sizes(), like.strides(), like.options().device(c10::kPrivateUse1));
  }
  return rehearsed;
}

/// cuDNN has a kernel for each gradient of a convolution. Any other operator is taken to be one kernel.
int64_t launches_of(const c10::OperatorHandle& op, const Values& results) {
  if (op.schema().name() != "aten::convolution_backward") return 1;
  return std::ranges::count_if(results, [](const c10::IValue& result) { return result.toTensor().defined(); });
}

}  // namespace

void queue_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_view = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !is_written(result);
  });
  if (schema.name().starts_with("aten::_thnn_fused")) {
    throw Error("the simulated GPU lacks {}, and so all recurrent layers. Run this model on a CPU or a real GPU.",
                schema.name());
  }
  // Indexing has that tag for the sake of masks, which an exported tower refuses.
  if (is_view || (op.hasTag(at::Tag::dynamic_output_shape) && schema.name() != "aten::index")) {
    throw Error("the simulated GPU lacks {}, which returns a view or a shape that depends on values.", schema.name());
  }
  const Values arguments = torch::jit::pop(*stack, schema.arguments().size());
  const CpuCall call(op);
  const auto rehearse = [&] { return call(all_for_the_cpu(arguments, stand_in)); };

  Values results = written_arguments(schema, arguments);
  Values fresh_results;
  if (results.empty()) {
    results = allocate_like(op, rehearse());
    fresh_results = all_for_the_cpu(results, host_view);
  } else if (std::ranges::any_of(results, is_empty_tensor)) {
    const Values rehearsed = rehearse();
    for (size_t i = 0; i < results.size(); ++i) results[i].toTensor().resize_(rehearsed[i].toTensor().sizes());
  }

  simulator::computing().launch(
      [call, operands = all_for_the_cpu(arguments, operand), fresh_results] {
        const c10::InferenceMode no_autograd;
        const Values computed = call(operands);
        for (size_t i = 0; i < fresh_results.size(); ++i) {
          if (fresh_results[i].toTensor().defined()) fresh_results[i].toTensor().copy_(computed[i].toTensor());
        }
      },
      launches_of(op, results));
  stack->insert(stack->end(), results.begin(), results.end());
}

}  // namespace throng
