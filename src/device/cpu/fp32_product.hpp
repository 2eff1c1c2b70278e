// The CPU's fp32 products. LibTorch gives them to its BLAS, and where that is MKL it leaves out the widest instructions
// of other makers' processors. LibTorch also holds oneDNN, which goes by the instructions alone.
#pragma once

#include "device/aten.hpp"

namespace throng {

/// Whether multiply_in_onednn() is faster than LibTorch's own product of these matrices.
bool onednn_is_faster(const at::Tensor& a, const at::Tensor& b);

/// multiply_tensors() for fp32 matrices on the host, and results of several columns. It needs at::hasMKLDNN().
void multiply_in_onednn(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out, bool adds);

}  // namespace throng
