#include "tower/layers/attention.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/units.hpp"
#include "device/tensor_product.hpp"
#include "kernels/network/softmax.hpp"

namespace throng {
namespace {

/// The scores that are formed at once: enough to pay for a call of the library, and few enough for the cache.
constexpr int64_t kScoresAtOnce = kMiB / 2;
/// Beyond so many scores in one image, LibTorch's attention in tiles takes far less memory.
constexpr int64_t kMostScores = 4 * kMiB;

int64_t scores_per_image(const AttentionShape& shape) { return shape.heads * shape.tokens * shape.tokens; }

int64_t images_at_once(const AttentionShape& shape) {
  return std::max<int64_t>(1, std::min(kScoresAtOnce / scores_per_image(shape), shape.images));
}

std::vector<Range> groups_of_images(const at::Tensor& queries) {
  const AttentionShape shape{queries.size(0), queries.size(1), queries.size(2), queries.size(3)};
  return chunks({0, shape.images}, images_at_once(shape));
}

/// Some images' heads as a contiguous stack of fp32 matrices, [images x heads, tokens, width].
at::Tensor stack_of(const at::Tensor& tensor, Range images) {
  return tensor.slice(0, images.begin, images.end)
      .to(at::kFloat, false, false, at::MemoryFormat::Contiguous)
      .contiguous()
      .flatten(0, 1);
}

/// The way back.
void put_stack(const at::Tensor& stack, const at::Tensor& tensor, Range images) {
  const at::Tensor part = tensor.slice(0, images.begin, images.end);
  part.copy_(stack.view(part.sizes()));
}

at::Tensor product(const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor out = at::empty({a.size(0), a.size(1), b.size(2)}, a.options());
  multiply_stacks(a, b, out);
  return out;
}

Buffer rows_in(const at::Tensor& stack) { return as_buffer(stack.flatten(0, 1)); }

at::Tensor probabilities(const at::Tensor& queries, const at::Tensor& keys, double scale) {
  const at::Tensor scores = product(queries, keys.mT());
  kernels::softmax_rows(rows_in(scores), static_cast<float>(scale));
  return scores;
}

}  // namespace

bool has_fast_attention(const AttentionShape& shape, DType type, Space space) {
  const int64_t scores = scores_per_image(shape);
  return space == Space::kHost && type == DType::kFloat32 && scores > 0 && scores <= kMostScores;
}

void fast_attention(const AttentionInputs& inputs, double scale, const at::Tensor& output) {
  for (const Range images : groups_of_images(inputs.queries)) {
    const at::Tensor p = probabilities(stack_of(inputs.queries, images), stack_of(inputs.keys, images), scale);
    put_stack(product(p, stack_of(inputs.values, images)), output, images);
  }
}

void fast_attention_backward(const AttentionInputs& inputs, double scale, const at::Tensor& gradient,
                             const AttentionInputs& of_inputs) {
  for (const Range images : groups_of_images(inputs.queries)) {
    const at::Tensor queries = stack_of(inputs.queries, images);
    const at::Tensor keys = stack_of(inputs.keys, images);
    const at::Tensor of_output = stack_of(gradient, images);
    const at::Tensor p = probabilities(queries, keys, scale);
    put_stack(product(p.mT(), of_output), of_inputs.values, images);
    const at::Tensor of_scores = product(of_output, stack_of(inputs.values, images).mT());
    kernels::softmax_rows_backward(rows_in(p), static_cast<float>(scale), rows_in(of_scores));
    put_stack(product(of_scores, keys), of_inputs.queries, images);
    put_stack(product(of_scores.mT(), queries), of_inputs.keys, images);
  }
}

int64_t fast_attention_workspace_bytes(const AttentionShape& shape, bool is_backward) {
  const int64_t floats = scores_per_image(shape) + 2 * shape.heads * shape.tokens * shape.width;
  return (is_backward ? 2 : 1) * images_at_once(shape) * floats * size_of(DType::kFloat32);
}

}  // namespace throng
