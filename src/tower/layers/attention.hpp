// Unmasked attention in fp32 on a CPU, for any kind of tower. It takes a few images at a time, whose scores stay in the
// cache, and multiplies all their heads in one call. The backward pass needs nothing but the inputs. Autograd sees
// neither pass.
#pragma once

#include "device/aten.hpp"

namespace throng {

struct AttentionShape {
  int64_t images, heads, tokens;
  int64_t width;  ///< of one head
};

/// Whether the functions below serve, and are faster than LibTorch's attention.
bool has_fast_attention(const AttentionShape& shape, DType type, Space space);

/// Each is [images, heads, tokens, width] of any float type, with any strides.
struct AttentionInputs {
  at::Tensor queries;
  at::Tensor keys;
  at::Tensor values;
};

/// output = softmax(scale x queries keys') values. It has the inputs' shape, and any strides.
void fast_attention(const AttentionInputs& inputs, double scale, const at::Tensor& output);

/// Takes the output's gradient, and overwrites `of_inputs`.
void fast_attention_backward(const AttentionInputs& inputs, double scale, const at::Tensor& gradient,
                             const AttentionInputs& of_inputs);

/// The memory that a call allocates, and frees before it returns.
int64_t fast_attention_workspace_bytes(const AttentionShape& shape, bool is_backward);

}  // namespace throng
