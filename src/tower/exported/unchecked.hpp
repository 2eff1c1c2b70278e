// A few of the allowed operators rely on checks that PyTorch makes in Python, or in a wrapper that a graph may skip.
#pragma once

#include "tower/exported/precision.hpp"

namespace throng::exported {

/// Calls one of LibTorch's operators, having made any such check. A fault is a c10::Error.
void call_checked(const Operator& called, Stack& stack);

}  // namespace throng::exported
