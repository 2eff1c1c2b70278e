#include "tower/exported/unchecked.hpp"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

namespace throng::exported {
namespace {

void check_one_for_each_channel(const Stack& stack) {
  const int64_t channels = stack.front().toTensor().size(1);
  for (size_t i = 1; i < stack.size(); ++i) {
    TORCH_CHECK(!stack[i].isTensor() || stack[i].toTensor().numel() == channels, "its vectors must have ", channels,
                " elements");
  }
}

void check_weight_norm(const Stack& stack) {
  const int64_t axis = stack[2].toInt();
  TORCH_CHECK(axis == -1 || stack[1].toTensor().numel() == stack[0].toTensor().size(axis),
              "its gains do not fit its weight");
}

/// oneDNN's LSTM does not check the weights' sizes, and the plain one does.
void call_without_onednn(const Operator& called, Stack& stack) {
  const auto restore = c10::make_scope_exit(
      [was = at::globalContext().userEnabledMkldnn()] { at::globalContext().setUserEnabledMkldnn(was); });
  at::globalContext().setUserEnabledMkldnn(false);
  called.handle->callBoxed(stack);
}

}  // namespace

void call_checked(const Operator& called, Stack& stack) {
  if (called.name == "lstm") return call_without_onednn(called, stack);
  if (called.name.starts_with("_native_batch_norm")) check_one_for_each_channel(stack);
  if (called.name == "_weight_norm") check_weight_norm(stack);
  called.handle->callBoxed(stack);
  if (called.name.find("empty") != std::string::npos) stack.front().toTensor().zero_();  // so that a run repeats
}

}  // namespace throng::exported
