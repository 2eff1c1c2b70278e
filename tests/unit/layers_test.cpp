// A CPU's own methods for single layers, against LibTorch's operators in double precision.
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <gtest/gtest.h>

#include <cmath>

#include "core/random.hpp"
#include "device/convolution.hpp"
#include "device/cpu/fp32_product.hpp"
#include "support/fixture.hpp"
#include "tower/layers/attention.hpp"
#include "tower/layers/linear.hpp"

namespace throng::test {
namespace {

/// Multiples of 1/16 from -1 to 1 on the host, which are exact in 16-bit floats.
at::Tensor random_tensor(at::IntArrayRef sizes, const char* purpose) {
  const Random random(1, purpose);
  std::vector<float> values(c10::multiply_integers(sizes));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = static_cast<float>(random.below(i, 33) - 16) / 16;
  return as_tensor(host_buffer(values)).clone().view(sizes);
}

at::Tensor wide(const at::Tensor& tensor) { return tensor.to(at::kDouble); }

double distance(const at::Tensor& found, const at::Tensor& expected) {
  return wide(found).sub(expected).norm().div(expected.norm()).item<double>();
}

TEST(LinearLayer, EqualsThePlainProducts) {
  for (const int64_t rows : {1, 263}) {  // too few for oneDNN, and enough
    const at::Tensor x = random_tensor({rows, 131}, "input");
    const at::Tensor weights = random_tensor({129, 131}, "weights");
    const at::Tensor bias = random_tensor({129}, "bias");
    const at::Tensor dy = random_tensor({rows, 129}, "gradient");
    const at::Tensor product = wide(x).mm(wide(weights).t());
    EXPECT_EQ(distance(linear_output(x, weights, {}), product), 0);
    EXPECT_EQ(distance(linear_output(x, weights, bias), product.add(bias)), 0);
    EXPECT_EQ(distance(linear_input_gradient(dy, weights), wide(dy).mm(wide(weights))), 0);
    const at::Tensor total = weights.clone();
    add_linear_weight_gradient(dy, x, total);
    EXPECT_EQ(distance(total, wide(dy).t().mm(wide(x)).add(weights)), 0);
  }
}

/// Views of [images, tokens, 3, heads, width], as a transformer has them.
AttentionInputs thirds_of(const at::Tensor& qkv) {
  const at::Tensor parts = qkv.permute({2, 0, 3, 1, 4});
  return {parts[0], parts[1], parts[2]};
}

void expect_plain_attention(const AttentionShape& shape, double scale) {
  SCOPED_TRACE(testing::Message() << shape.tokens << " tokens, scale " << scale);
  ASSERT_TRUE(has_fast_attention(shape, DType::kFloat32, Space::kHost));
  const at::Tensor qkv = random_tensor({shape.images, shape.tokens, 3, shape.heads, shape.width}, "qkv");
  const at::Tensor dy = random_tensor({shape.images, shape.tokens, shape.heads, shape.width}, "dy").transpose(1, 2);
  const at::Tensor output = dy.clone().fill_(NAN);
  const at::Tensor of_qkv = qkv.clone().fill_(NAN);
  fast_attention(thirds_of(qkv), scale, output);
  fast_attention_backward(thirds_of(qkv), scale, dy, thirds_of(of_qkv));

  const at::Tensor leaf = wide(qkv).requires_grad_();
  const auto [queries, keys, values] = thirds_of(leaf);
  const at::Tensor expected = queries.matmul(keys.mT()).mul(scale).softmax(-1).matmul(values);
  expected.backward(wide(dy));
  EXPECT_LT(distance(output, expected), 2e-6);
  EXPECT_LT(distance(of_qkv, leaf.grad()), 1e-5);
}

TEST(FastAttention, EqualsAutogradOnOddSizes) {
  SKIP_UNLESS_ON_CPU("only a CPU has this attention");
  expect_plain_attention({1, 1, 1, 1}, 1);
  expect_plain_attention({3, 2, 17, 5}, 0.4);
  expect_plain_attention({3, 2, 17, 5}, 64);  // most exponentials vanish
}

TEST(FastAttention, EqualsAutogradOverUnequalGroupsOfImages) {
  SKIP_UNLESS_ON_CPU("only a CPU has this attention");
  constexpr AttentionShape kShape{4, 9, 131, 11};
  ASSERT_EQ(fast_attention_workspace_bytes(kShape, false), 3 * 9 * 131 * (131 + 2 * 11) * 4) << "three at once";
  expect_plain_attention(kShape, 0.3);
}

TEST(FastAttention, AStacksProductGoesWhereOneOfAsManyMultiplicationsDoes) {
  const at::Tensor queries = random_tensor({8, 144, 32}, "queries");
  EXPECT_EQ(onednn_is_faster(queries, queries.mT()), onednn_is_faster(queries.flatten(0, 1), queries[0].t()));
}

TEST(FastAttention, PassesOnAQueryThatIsNotFinite) {
  SKIP_UNLESS_ON_CPU("only a CPU has this attention");
  for (const float bad : {NAN, -NAN, INFINITY}) {
    const AttentionInputs inputs = thirds_of(random_tensor({1, 19, 3, 1, 4}, "qkv"));
    inputs.queries[0][0][7][2].fill_(bad);
    const at::Tensor output = inputs.values.clone();
    fast_attention(inputs, 0.5, output);
    EXPECT_TRUE(output[0][0][7].isnan().all().item<bool>());
    EXPECT_EQ(output.isnan().sum().item<int64_t>(), 4);
  }
}

TEST(FastAttention, LeavesLongSequencesOtherTypesAndGpusToLibTorch) {
  EXPECT_FALSE(has_fast_attention({1, 16, 1024, 64}, DType::kFloat32, Space::kHost));
  EXPECT_FALSE(has_fast_attention({1, 8, 144, 32}, DType::kBFloat16, Space::kHost));
  EXPECT_FALSE(has_fast_attention({1, 8, 144, 32}, DType::kFloat32, Space::kCuda));
}

Buffer pixels_of(const at::Tensor& map) { return as_buffer(map.flatten(0, 2)); }

at::Tensor for_libtorch(const at::Tensor& map) { return wide(map).permute({0, 3, 1, 2}); }

/// All sums are exact in fp32, so each result must be the plain one, rounded once to its type.
void expect_plain_convolution(const ConvolutionShape& shape, at::ScalarType input_type, at::ScalarType output_type) {
  const auto [images, height, width, channels, out_channels, kernel, stride, padding, groups] = shape;
  SCOPED_TRACE(testing::Message() << height << " x " << width << " x " << channels << ", stride " << stride << ", "
                                  << input_type << " to " << output_type);
  const auto fast = fast_convolution(shape, Space::kHost);
  ASSERT_NE(fast, nullptr);
  const at::Tensor x = random_tensor({images, height, width, channels}, "input").to(input_type);
  const at::Tensor filters = random_tensor({channels, 3, 3, channels / groups}, "filters");
  const at::Tensor dy =
      random_tensor({images, ceil_div(height, stride), ceil_div(width, stride), channels}, "gradient").to(output_type);
  const at::Tensor y = dy.clone().fill_(NAN);
  const at::Tensor dx = x.clone().fill_(NAN);
  const at::Tensor dx_if_frozen = dx.clone();
  const at::Tensor total = filters.clone();
  fast->forward(pixels_of(x), as_buffer(filters), pixels_of(y));
  fast->backward(pixels_of(x), as_buffer(filters), pixels_of(dy), pixels_of(dx), as_buffer(total));
  fast->backward(pixels_of(x), as_buffer(filters), pixels_of(dy), pixels_of(dx_if_frozen), {});

  const at::Tensor plain_y = at::convolution(for_libtorch(x), for_libtorch(filters), {}, {stride, stride}, {1, 1},
                                             {1, 1}, /*transposed=*/false, {0, 0}, groups);
  const auto [plain_dx, plain_dw, no_bias] =
      at::convolution_backward(for_libtorch(dy), for_libtorch(x), for_libtorch(filters), std::nullopt, {stride, stride},
                               {1, 1}, {1, 1}, /*transposed=*/false, {0, 0}, groups, {true, true, false});
  EXPECT_TRUE(for_libtorch(y).equal(wide(plain_y.to(output_type))));
  EXPECT_TRUE(for_libtorch(dx).equal(wide(plain_dx.to(input_type))));
  EXPECT_TRUE(for_libtorch(total.sub(filters)).equal(plain_dw));
  EXPECT_TRUE(dx_if_frozen.equal(dx));
}

TEST(DepthwiseConvolution, EqualsAPlainOneOnOddSizes) {
  for (const int64_t stride : {1, 2}) {
    for (const int64_t members : {1, 2}) {
      const auto shape = [&](int64_t images, int64_t height, int64_t width, int64_t groups) {
        return ConvolutionShape{images, height, width, members * groups, members * groups, 3, stride, 1, groups};
      };
      expect_plain_convolution(shape(3, 7, 6, 83), at::kFloat, at::kFloat);
      expect_plain_convolution(shape(1, 1, 1, 16), at::kFloat, at::kFloat);
      expect_plain_convolution(shape(2, 4, 5, 19), at::kBFloat16, at::kBFloat16);
      expect_plain_convolution(shape(2, 2, 3, 35), at::kHalf, at::kFloat);
    }
  }
}

TEST(DepthwiseConvolution, LeavesOtherGroupedOnesToLibTorch) {
  using Shape = ConvolutionShape;
  EXPECT_EQ(fast_convolution({8, 14, 14, 64, 64, 3, 1, 1, 64}, Space::kCuda), nullptr);
  for (const Shape& other : {Shape{8, 14, 14, 64, 128, 3, 1, 1, 64}, Shape{8, 14, 14, 64, 64, 5, 1, 1, 64},
                             Shape{8, 14, 14, 64, 64, 3, 3, 1, 64}, Shape{8, 14, 14, 64, 64, 3, 1, 0, 64},
                             Shape{8, 14, 14, 64, 64, 3, 1, 1, 16}}) {
    EXPECT_EQ(fast_convolution(other, Space::kHost), nullptr);
  }
}

}  // namespace
}  // namespace throng::test
