// Mixed precision for exported graphs. It is PyTorch's autocast in effect, but the same on every device, and it reads
// the 16-bit weights that the optimiser keeps instead of casting them in each pass.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "tower/exported/program.hpp"

namespace c10 {
struct IValue;
}

namespace throng::exported {

using Stack = std::vector<c10::IValue>;

/// Casts the floating-point tensors among an operator's arguments as its Arithmetic says. `narrow` is the products'
/// type.
void cast_arguments(const Operator& called, at::ScalarType narrow, Stack& arguments);

/// Calls a product of 16-bit factors in fp32, and rounds the result, for a CPU that has no instructions for them. Only
/// the 16-bit factors are kept, so the backward pass forms the product again.
void call_widened(const Operator& called, Stack& stack);

}  // namespace throng::exported
