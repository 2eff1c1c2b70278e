#include "tower/exported/precision.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <cmath>

namespace throng::exported {
namespace {

using Tensors = std::vector<at::Tensor>;

/// Replaces each fp32 or 16-bit tensor among `arguments`, and in their lists, by change(tensor).
void change_floats(Stack& arguments, const std::function<at::Tensor(const at::Tensor&)>& change) {
  const auto changed = [&](const c10::IValue& value) -> c10::IValue {
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const at::Tensor& tensor = value.toTensor();
    return tensor.is_floating_point() && tensor.scalar_type() != at::kDouble ? change(tensor) : tensor;
  };
  for (c10::IValue& argument : arguments) {
    if (argument.isTensorList()) {
      c10::List<at::Tensor> list;
      for (const c10::IValue& item : argument.toListRef()) list.push_back(changed(item).toTensor());
      argument = list;
    } else {
      argument = changed(argument);
    }
  }
}

Tensors floats_in(Stack arguments) {
  Tensors floats;
  change_floats(arguments, [&](const at::Tensor& tensor) { return floats.emplace_back(tensor); });
  return floats;
}

Tensors widened(at::TensorList factors) {
  Tensors wide;
  for (const at::Tensor& factor : factors)
    wide.push_back(factor.detach().to(at::kFloat).requires_grad_(factor.requires_grad()));
  return wide;
}

/// Export has turned `finfo(x.dtype).min`, the usual value of a mask, into fp32's, which 16 bits cannot hold.
void limit_fill_values(Stack& arguments) {
  const Tensors floats = floats_in(arguments);
  const auto narrow = std::ranges::find_if(floats, [](const at::Tensor& tensor) { return tensor.element_size() == 2; });
  if (narrow == floats.end()) return;
  const double largest = narrow->scalar_type() == at::kHalf
                             ? static_cast<float>(std::numeric_limits<at::Half>::max())
                             : static_cast<float>(std::numeric_limits<at::BFloat16>::max());
  for (c10::IValue& argument : arguments) {
    if (argument.isDouble() && std::isfinite(argument.toDouble()))
      argument = std::clamp(argument.toDouble(), -largest, largest);
  }
  change_floats(arguments, [&](const at::Tensor& tensor) {
    return tensor.dim() == 0 && tensor.element_size() > 2 ? tensor.clamp(-largest, largest) : tensor;
  });
}

/// A product with all of its arguments but the factors.
struct Product : torch::CustomClassHolder {
  Product(const c10::OperatorHandle& called, Stack given) : handle(called), arguments(std::move(given)) {
    change_floats(arguments, [](const at::Tensor& factor) { return factor.new_empty({0}).detach(); });
  }

  at::Tensor operator()(const Tensors& factors) const {
    Stack stack = arguments;
    auto next = factors.begin();
    change_floats(stack, [&](const at::Tensor& /*place*/) { return *next++; });
    handle.callBoxed(stack);
    return stack.front().toTensor();
  }

  c10::OperatorHandle handle;
  Stack arguments;
};

struct Widened : torch::autograd::Function<Widened> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, at::TensorList factors,
                            const c10::intrusive_ptr<Product>& product) {
    context->save_for_backward(factors.vec());
    context->saved_data["product"] = c10::IValue::make_capsule(product);
    return (*product)(widened(factors)).to(factors.front().scalar_type());
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& gradient) {
    const at::AutoGradMode recording(true);
    const auto product = c10::static_intrusive_pointer_cast<Product>(context->saved_data["product"].toCapsule());
    const Tensors factors = widened(context->get_saved_variables());
    Tensors wanted;
    std::ranges::copy_if(factors, std::back_inserter(wanted), &at::Tensor::requires_grad);
    const Tensors found = torch::autograd::grad({(*product)(factors)}, wanted, {gradient.front().to(at::kFloat)});
    Tensors gradients;  // autograd narrows them
    auto next = found.begin();
    for (const at::Tensor& factor : factors) gradients.push_back(factor.requires_grad() ? *next++ : at::Tensor());
    gradients.emplace_back();  // the product's
    return gradients;
  }
};

}  // namespace

void cast_arguments(const Operator& called, at::ScalarType narrow, Stack& arguments) {
  if (takes_fill_value(called.name)) return limit_fill_values(arguments);
  if (called.arithmetic == Arithmetic::kAsGiven) return;
  const Tensors floats = floats_in(arguments);
  if (floats.empty()) return;
  at::ScalarType type = called.arithmetic == Arithmetic::kProduct ? narrow : at::kFloat;
  const auto is_like_first = [&](const at::Tensor& tensor) { return tensor.dtype() == floats.front().dtype(); };
  if (called.arithmetic == Arithmetic::kAlike && std::ranges::all_of(floats, is_like_first)) return;
  if (called.is_in_place) type = floats.front().scalar_type();
  change_floats(arguments, [&](const at::Tensor& tensor) { return tensor.to(type); });
}

void call_widened(const Operator& called, Stack& stack) {
  const Tensors factors = floats_in(stack);
  if (factors.empty() || called.is_in_place) return called.handle->callBoxed(stack);
  stack = {Widened::apply(at::TensorList(factors), c10::make_intrusive<Product>(*called.handle, std::move(stack)))};
}

}  // namespace throng::exported
