#include "device/cpu/fp32_product.hpp"

#include <ATen/Context.h>
#include <gtest/gtest.h>

#include <array>

#include "core/random.hpp"
#include "device/tensor_product.hpp"

namespace throng {
namespace {

/// A matrix of small integers on the host. With a `gap` it is a view, whose rows or columns lie further apart.
at::Tensor integer_matrix(int64_t rows, int64_t columns, bool is_transposed, int64_t gap, const char* purpose) {
  if (is_transposed) return integer_matrix(/*rows=*/columns, /*columns=*/rows, false, gap, purpose).t();
  const Random random(1, purpose);
  std::vector<float> values(rows * (columns + gap));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = static_cast<float>(random.below(i, 15) - 7);
  return as_tensor(host_buffer(values, columns + gap)).clone().slice(1, gap);
}

TEST(Product, InOneDnnEqualsLibTorchsOnAnyStrides) {
  if (!at::hasMKLDNN()) GTEST_SKIP() << "this LibTorch has no oneDNN";
  for (const auto [rows, inner, columns] : {std::array{1, 70, 33}, {33, 1, 70}, {70, 33, 2}, {67, 515, 130}}) {
    for (int form = 0; form < 16; ++form) {
      const int64_t gap = (form & 4) != 0 ? 3 : 0;
      const bool adds = (form & 8) != 0;
      const at::Tensor a = integer_matrix(rows, inner, (form & 1) != 0, gap, "left");
      const at::Tensor b = integer_matrix(inner, columns, (form & 2) != 0, gap, "right");
      const at::Tensor with_gaps = integer_matrix(rows, columns + gap, false, 0, "earlier");
      const at::Tensor expected = with_gaps.clone();
      expected.slice(1, gap).addmm_(a, b, /*beta=*/adds ? 1 : 0);
      if (!adds) with_gaps.slice(1, gap).fill_(NAN);
      multiply_in_onednn(a, b, with_gaps.slice(1, gap), adds);
      EXPECT_TRUE(with_gaps.equal(expected)) << rows << " x " << inner << " x " << columns << ", form " << form;
    }
  }
}

TEST(Product, OfALargeMatrixAndOneColumnKeepsToTheResultsStride) {
  const at::Tensor a = integer_matrix(2100, 3, false, 0, "left").repeat({1, 700});
  const at::Tensor b = integer_matrix(2100, 1, false, 0, "right");
  const at::Tensor out = integer_matrix(2100, 1, false, 3, "earlier");
  multiply_tensors(a, b, out);
  EXPECT_TRUE(out.equal(a.mm(b)));
}

}  // namespace
}  // namespace throng
