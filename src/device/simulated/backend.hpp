// LibTorch on the simulated GPU, which is its PrivateUse1 device. As with CUDA, an operator returns its tensors at once
// and computes them later, and refuses to mix them with the host's.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace throng {

/// backend.cpp. Calls after the first do nothing.
void register_simulated_backend();

/// A CPU tensor over the same memory. It does not own that, just as a queued kernel does not.
at::Tensor host_view(const at::Tensor& tensor);

/// operators.cpp: queues LibTorch's CPU operator.
void queue_operator(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace throng
