#include "device/cpu/fp32_product.hpp"

#include <ATen/Context.h>

#include "core/error.hpp"

namespace at::native {
// LibTorch exports this, but not every build installs its header, ATen/native/mkldnn/Matmul.h.
void mkldnn_matmul(const Tensor& mat1, const Tensor& mat2, const Tensor& result, float beta, float alpha);
}  // namespace at::native

namespace throng {
namespace {

/// A call of oneDNN costs about 20 microseconds, which fewer multiplications do not win back.
constexpr int64_t kFewestMultiplications = 4'000'000;

bool blas_is_slow() {
#ifdef __x86_64__
  return at::hasMKL() && at::hasMKLDNN() && !__builtin_cpu_is("intel");
#else
  return false;
#endif
}

}  // namespace

bool onednn_is_faster(const at::Tensor& a, const at::Tensor& b) {
  static const bool has_slow_blas = blas_is_slow();
  const bool is_large = b.size(-1) > 1 && a.numel() * b.size(-1) >= kFewestMultiplications;
  return has_slow_blas && is_large && a.is_cpu() && a.scalar_type() == at::kFloat;
}

void multiply_in_onednn(const at::Tensor& a, const at::Tensor& b, const at::Tensor& out, bool adds) {
  require(out.size(-1) > 1,
          "oneDNN's product must have several columns, or LibTorch ignores the gaps between its rows");
  at::native::mkldnn_matmul(a, b, out, /*beta=*/adds ? 1 : 0, /*alpha=*/1);
}

}  // namespace throng
