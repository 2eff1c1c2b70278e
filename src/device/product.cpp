#include "device/product.hpp"

#include <ATen/Context.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include "core/error.hpp"
#include "device/aten.hpp"

namespace at::native {

// LibTorch exports its oneDNN product but installs no header for it, and its public operators that reach it in fp32
// allocate their result. The reference is weak, so a LibTorch without it leaves a null pointer.
[[gnu::weak]] void mkldnn_matmul(const Tensor& left, const Tensor& right, const Tensor& result, float beta,
                                 float alpha);

}  // namespace at::native

namespace throng {
namespace {

constexpr int64_t kPanelSide = 1024;
/// Below this many multiplications, finding oneDNN's kernel takes longer than it saves.
constexpr int64_t kSmallProduct = 1 << 22;

at::Tensor tensor_of(const Factor& factor) {
  return factor.is_transposed ? as_tensor(factor.matrix).t() : as_tensor(factor.matrix);
}

/// LibTorch refuses it, in fp32 too, on a processor without AVX-512. There MKL is as fast.
bool has_onednn_product() {
#ifdef __x86_64__
  return &at::native::mkldnn_matmul != nullptr && at::Context::hasMKLDNN() && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
#else
  return false;
#endif
}

void multiply_fp32(const at::Tensor& left, const at::Tensor& right, at::Tensor result, bool accumulate,
                   HostProducts host) {
  if (host.onednn_fp32 && has_onednn_product() && result.numel() * left.size(1) >= kSmallProduct) {
    at::native::mkldnn_matmul(left, right, result, accumulate ? 1 : 0, 1);
  } else if (accumulate) {
    at::addmm_out(result, result, left, right);
  } else {
    at::mm_out(result, left, right);
  }
}

/// Room for an fp32 panel, kept between calls.
class Scratch {
 public:
  at::Tensor shaped(int64_t rows, int64_t columns) {
    if (!memory_.defined())
      memory_ = at::empty({kPanelSide * kPanelSide}, tensor_options(Space::kHost, DType::kFloat32));
    return memory_.as_strided({rows, columns}, {columns, 1});
  }
  /// A copy that lies as the original does, which is the fast way to make it.
  at::Tensor widened(const at::Tensor& whole, Range rows, Range columns) {
    const at::Tensor panel = whole.slice(0, rows.begin, rows.end).slice(1, columns.begin, columns.end);
    return (whole.stride(1) == 1 ? shaped(rows.size(), columns.size()) : shaped(columns.size(), rows.size()).t())
        .copy_(panel);
  }

 private:
  at::Tensor memory_;
};

/// Sums run in fp32 over all panels, and are rounded once.
void multiply_widened(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result, HostProducts host) {
  thread_local Scratch left_room;
  thread_local Scratch right_room;
  thread_local Scratch sum_room;
  for (const Range rows : chunks({0, result.size(0)}, kPanelSide)) {
    for (const Range columns : chunks({0, result.size(1)}, kPanelSide)) {
      const at::Tensor sum = sum_room.shaped(rows.size(), columns.size());
      for (const Range inner : chunks({0, left.size(1)}, kPanelSide)) {
        multiply_fp32(left_room.widened(left, rows, inner), right_room.widened(right, inner, columns), sum,
                      inner.begin > 0, host);
      }
      result.slice(0, rows.begin, rows.end).slice(1, columns.begin, columns.end).copy_(sum);
    }
  }
}

}  // namespace

HostProducts host_products() {
#ifdef __x86_64__
  static const HostProducts kChoice{__builtin_cpu_supports("avx512bf16") != 0, __builtin_cpu_is("intel") == 0};
  return kChoice;
#else
  return {false, false};
#endif
}

void multiply(const Factor& a, const Factor& b, const Buffer& out, HostProducts host) {
  const at::Tensor left = tensor_of(a);
  const at::Tensor right = tensor_of(b);
  require(left.size(0) == out.rows && right.size(1) == out.columns && left.size(1) == right.size(0),
          "a product has the shape of its output");
  at::Tensor result = as_tensor(out);
  const DType type = a.matrix.type;
  const bool on_host = out.space == Space::kHost && left.size(1) > 0;
  if (on_host && type == DType::kFloat32) {
    multiply_fp32(left, right, result, false, host);
  } else if (on_host && (type == DType::kFloat16 || (type == DType::kBFloat16 && !host.native_bf16))) {
    multiply_widened(left, right, result, host);
  } else if (out.type == type) {
    at::mm_out(result, left, right);
  } else {
    at::mm_out(result, left, right, result.scalar_type());
  }
}

void add_product(const Factor& a, const Factor& b, const Buffer& out) {
  multiply_fp32(tensor_of(a), tensor_of(b), as_tensor(out), /*accumulate=*/true, host_products());
}

}  // namespace throng
