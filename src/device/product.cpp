#include "device/product.hpp"

#include <ATen/ops/bmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include "core/error.hpp"
#include "device/aten.hpp"
#include "device/cpu/fp32_product.hpp"
#include "device/cpu/int16_product.hpp"
#include "device/tensor_product.hpp"

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

namespace throng {
namespace {

constexpr int64_t kPanelSide = 1024;

at::Tensor tensor_of(const Factor& factor) {
  return factor.is_transposed ? as_tensor(factor.matrix).t() : as_tensor(factor.matrix);
}

/// Memory for one fp32 panel, which is kept between calls.
class Scratch {
 public:
  at::Tensor shaped(int64_t rows, int64_t columns) {
    if (!memory_.defined())
      memory_ = at::empty({kPanelSide * kPanelSide}, tensor_options(Space::kHost, DType::kFloat32));
    return memory_.as_strided({rows, columns}, {columns, 1});
  }
  /// An fp32 copy of part of `whole`. It is transposed in memory if `whole` is, since that copies fastest.
  at::Tensor widened(const at::Tensor& whole, Range rows, Range columns) {
    const at::Tensor panel = whole.slice(0, rows.begin, rows.end).slice(1, columns.begin, columns.end);
    return (whole.stride(1) == 1 ? shaped(rows.size(), columns.size()) : shaped(columns.size(), rows.size()).t())
        .copy_(panel);
  }

 private:
  at::Tensor memory_;
};

/// Multiplies 16-bit factors in fp32. The sums stay fp32 over all panels, and are rounded once.
void multiply_widened(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result) {
  thread_local Scratch left_scratch;
  thread_local Scratch right_scratch;
  thread_local Scratch sum_scratch;
  for (const Range rows : chunks({0, result.size(0)}, kPanelSide)) {
    for (const Range columns : chunks({0, result.size(1)}, kPanelSide)) {
      const at::Tensor sum = sum_scratch.shaped(rows.size(), columns.size());
      for (const Range inner : chunks({0, left.size(1)}, kPanelSide)) {
        multiply_tensors(left_scratch.widened(left, rows, inner), right_scratch.widened(right, inner, columns), sum,
                         /*adds=*/inner.begin > 0);
      }
      result.slice(0, rows.begin, rows.end).slice(1, columns.begin, columns.end).copy_(sum);
    }
  }
}

}  // namespace

bool has_fast_bf16(Space space) {
  if (space == Space::kCuda) return true;
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#elif defined(__aarch64__) && defined(HWCAP2_BF16)
  return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#else
  return false;
#endif
}

void multiply_tensors(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out, bool adds) {
  if (onednn_is_faster(a, b)) return multiply_in_onednn(a, b, out, adds);
  at::Tensor result = out;
  adds ? result.addmm_(a, b) : at::mm_out(result, a, b);
}

void multiply_stacks(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out) {
  if (onednn_is_faster(a, b)) return multiply_in_onednn(a, b, out, /*adds=*/false);
  at::Tensor result = out;
  at::bmm_out(result, a, b);
}

void multiply(const Factor& a, const Factor& b, const Buffer& out, bool native_bf16) {
  require(a.rows() == out.rows && b.columns() == out.columns && a.columns() == b.rows(),
          "a product's factors must fit each other and its output");
  const at::Tensor left = tensor_of(a);
  const at::Tensor right = tensor_of(b);
  at::Tensor result = as_tensor(out);
  const DType type = a.matrix.type;
  const bool lacks_instructions = type == DType::kFloat16 || (type == DType::kBFloat16 && !native_bf16);
  if (out.space == Space::kHost && lacks_instructions && a.columns() > 0) {
    multiply_widened(left, right, result);
  } else if (out.type == type) {
    multiply_tensors(left, right, result);
  } else {
    at::mm_out(result, left, right, result.scalar_type());
  }
}

void multiply_for_training(const Factor& a, const Factor& b, const Buffer& out) {
  const bool would_widen = out.type == DType::kBFloat16 && !has_fast_bf16(out.space) && b.rows() > 0;
  if (would_widen && PreparedFactor::is_fast(out.space)) return multiply_in_int16(a, b, out);
  multiply(a, b, out);
}

void add_product(const Factor& a, const Factor& b, const Buffer& out) {
  multiply_tensors(tensor_of(a), tensor_of(b), as_tensor(out), /*adds=*/true);
}

}  // namespace throng
