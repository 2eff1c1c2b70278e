// aten.embedding on a table that trains. LibTorch's backward pass makes a gradient of the whole table's size, nearly
// all of it zeros: 100 MB for each micro-batch of CLIP's text tower. This one adds to the rows that were read.
#pragma once

#include "tower/exported/precision.hpp"

namespace throng::exported {

/// Replaces the operator's arguments on `stack` by its result. The backward pass adds straight to `total`, which has
/// the table's shape, and hands autograd no gradient for the table. Its sums repeat bit for bit.
void call_lookup(const Operator& called, const at::Tensor& total, Stack& stack);

}  // namespace throng::exported
