// Runs the nodes of a program through LibTorch's dispatcher, or through fused.hpp. Autograd records them as it would in
// Python.
#pragma once

#include <ATen/core/ivalue.h>

#include <vector>

#include "tower/exported/binding.hpp"
#include "tower/exported/fused.hpp"
#include "tower/exported/random_operators.hpp"

namespace throng::exported {

/// The values of one run of a program.
struct Frame {
  std::vector<c10::IValue> values;  ///< [values]; None before they are made, and after their last use
  Draws draws;
  FusedCounts fused;
};

/// `nodes` are whole blocks. A node that fails is an InputError that names it.
void run_nodes(const Bound& bound, Range nodes, const Method& method, Frame& frame);

/// Whether LibTorch threw it at what a graph asked, and not for lack of memory.
bool is_fault_of_graph(const std::exception& error);

at::ScalarType torch_type(pt2::ScalarType type);

}  // namespace throng::exported
