#include "tower/exported/lookup.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/embedding.h>
#include <torch/csrc/autograd/custom_function.h>

namespace throng::exported {
namespace {

using torch::autograd::AutogradContext;

/// Not a tensor among the function's arguments, so that autograd does not watch it for changes.
struct Target {
  at::Tensor total;
  int64_t padding_row = -1;  ///< gets no gradient, unless it is negative
};

void add_to_rows(const at::Tensor& total, const at::Tensor& rows, const at::Tensor& values) {
  // Each of the two uses atomic sums, whose order varies, on the other's device.
  if (total.is_cuda()) {
    total.index_put_(c10::List<std::optional<at::Tensor>>({rows}), values, /*accumulate=*/true);
  } else {
    total.index_add_(0, rows, values);
  }
}

struct Lookup : torch::autograd::Function<Lookup> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& table, const at::Tensor& rows,
                            const Target& target) {
    context->save_for_backward({rows});
    context->saved_data["total"] = target.total;
    context->saved_data["padding row"] = target.padding_row;
    return at::embedding(table, rows);
  }

  static torch::autograd::variable_list backward(AutogradContext* context,
                                                 const torch::autograd::variable_list& gradient) {
    const at::Tensor total = context->saved_data["total"].toTensor();
    const int64_t padding_row = context->saved_data["padding row"].toInt();
    const at::Tensor rows = context->get_saved_variables().front().reshape(-1).to(at::kLong);
    at::Tensor values = gradient.front().reshape({rows.numel(), total.size(1)});
    if (padding_row >= 0) values = values.masked_fill(rows.eq(padding_row).unsqueeze(1), 0);
    add_to_rows(total, rows, values);
    return {at::Tensor(), at::Tensor(), at::Tensor()};
  }
};

}  // namespace

void call_lookup(const Operator& called, const at::Tensor& total, Stack& stack) {
  enum Parameter { kTable, kRows, kPaddingRow, kScalesByFrequency };
  if (stack[kScalesByFrequency].toBool()) return called.handle->callBoxed(stack);
  stack = {Lookup::apply(stack[kTable].toTensor(), stack[kRows].toTensor(), Target{total, stack[kPaddingRow].toInt()})};
}

}  // namespace throng::exported
