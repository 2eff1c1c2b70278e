#include "device/convolution.hpp"

#include "support/network_trial.hpp"

namespace throng::test {
namespace {

constexpr Device kHost;  // the method is a CPU's, which every build has

/// A 3 x 3 convolution of padding 1 and its two gradients, by their definitions and in double precision.
struct PlainConvolution {
  explicit PlainConvolution(const ConvolutionShape& sizes) : shape(sizes) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int tap = 0; tap < 9; ++tap) {
        const int64_t row = pixel / shape.width % shape.height + tap / 3 - 1;
        const int64_t column = pixel % shape.width + tap % 3 - 1;
        if (row < 0 || row >= shape.height || column < 0 || column >= shape.width) continue;
        add_tap(pixel, pixel + (tap / 3 - 1) * shape.width + tap % 3 - 1, tap);
      }
    }
  }

  void add_tap(int64_t to, int64_t from, int tap) {
    const int64_t ins = shape.in_channels;
    const float* x = &input[from * ins];
    double* dx = &input_gradient[from * ins];
    for (int64_t out = 0; out < shape.out_channels; ++out) {
      const float* w = &filters[(out * 9 + tap) * ins];
      double* dw = &filter_gradient[(out * 9 + tap) * ins];
      double& y = output[to * shape.out_channels + out];
      const double dy = output_gradient[to * shape.out_channels + out];
      for (int64_t in = 0; in < ins; ++in) {
        y += static_cast<double>(x[in]) * w[in];
        dx[in] += dy * w[in];
        dw[in] += dy * x[in];
      }
    }
  }

  ConvolutionShape shape;
  int64_t pixels = shape.images * shape.height * shape.width;
  std::vector<float> input = sixteenths(pixels * shape.in_channels, Random(1, "input"));
  std::vector<float> filters = sixteenths(shape.out_channels * 9 * shape.in_channels, Random(1, "filters"));
  std::vector<float> output_gradient = sixteenths(pixels * shape.out_channels, Random(1, "gradient"));
  std::vector<double> output = std::vector<double>(output_gradient.size());
  std::vector<double> input_gradient = std::vector<double>(input.size());
  std::vector<double> filter_gradient = std::vector<double>(filters.begin(), filters.end());  ///< added to, from these
};

Array in_type(const std::vector<float>& values, int64_t rows, DType type) {
  Array array(kHost, type, rows, std::ssize(values) / rows);
  copy(host_buffer(values), array);
  return array;
}

/// `fast` is given activations of every type, so that fp32's results show its own error.
void expect_plain_results(const ConvolutionShape& shape, const FastConvolution* fast, double error) {
  ASSERT_NE(fast, nullptr);
  const PlainConvolution plain(shape);
  // A 16-bit result is rounded once, by at most this fraction.
  for (const auto& [type, tolerance] :
       {std::pair{DType::kFloat32, error}, {DType::kBFloat16, 0x1p-8}, {DType::kFloat16, 0x1p-11}}) {
    const Array input = in_type(plain.input, plain.pixels, type);
    const Array filters = in_type(plain.filters, shape.out_channels, DType::kFloat32);
    const Array filter_gradient = in_type(plain.filters, shape.out_channels, DType::kFloat32);
    const Array output(kHost, type, plain.pixels, shape.out_channels);
    const Array input_gradient(kHost, type, plain.pixels, shape.in_channels);
    fill(output, NAN);
    fill(input_gradient, NAN);
    fast->forward(input, filters, output);
    fast->backward(input, filters, in_type(plain.output_gradient, plain.pixels, type), input_gradient, filter_gradient);
    EXPECT_LT(relative_distance(to_vector<float>(output), plain.output), tolerance);
    EXPECT_LT(relative_distance(to_vector<float>(input_gradient), plain.input_gradient), tolerance);
    EXPECT_LT(relative_distance(to_vector<float>(filter_gradient), plain.filter_gradient), error);
  }
}

void expect_plain_results(const ConvolutionShape& shape) {
  expect_plain_results(shape, fast_convolution(shape, Space::kHost).get(), 1e-5);
}

TEST(Winograd, EqualsAPlainConvolutionOnOddSizes) {
  expect_plain_results({6, 13, 9, 67, 16, 3, 1, 1, 1});
  expect_plain_results({11, 7, 10, 16, 19, 3, 1, 1, 1});
  expect_plain_results({64, 4, 1, 16, 16, 3, 1, 1, 1});
}

TEST(Winograd, EqualsAPlainConvolutionOverUnequalGroupsOfTiles) {
  expect_plain_results(
      {131, 5, 5, 17, 115, 3, 1, 1, 1});  // 524 tiles make groups of 87 and 88, which end within images
}

TEST(Winograd, EqualsAPlainConvolutionOverSeveralPanelsOfChannels) {
  expect_plain_results({25, 5, 5, 130, 69, 3, 1, 1, 1});
}

TEST(Winograd, TakesLargeTilesOnlyFor16BitActivations) {
  // The second has tiles that reach beyond the image, and several groups of them.
  for (const ConvolutionShape& shape :
       {ConvolutionShape{64, 7, 7, 64, 64, 3, 1, 1, 1}, ConvolutionShape{35, 13, 19, 67, 70, 3, 1, 1, 1}}) {
    const auto large = fast_convolution(shape, Space::kHost, {.activations = DType::kBFloat16});
    expect_plain_results(shape, large.get(), 3e-5);
    EXPECT_GT(large->workspace_bytes(), fast_convolution(shape, Space::kHost)->workspace_bytes());
    expect_plain_results(shape);
  }
}

TEST(Winograd, LeavesOtherConvolutionsToLibTorch) {
  constexpr ConvolutionShape kShape{8, 28, 28, 64, 64, 3, 1, 1, 1};
  EXPECT_NE(fast_convolution(kShape, Space::kHost), nullptr);
  EXPECT_EQ(fast_convolution(kShape, Space::kCuda), nullptr);
  EXPECT_EQ(fast_convolution(kShape, Space::kHost, {DType::kFloat16, DType::kFloat16}), nullptr);
  using Shape = ConvolutionShape;
  for (const auto field : {&Shape::kernel, &Shape::stride, &Shape::padding, &Shape::groups}) {
    Shape other = kShape;
    ++(other.*field);
    EXPECT_EQ(fast_convolution(other, Space::kHost), nullptr);
  }
}

}  // namespace
}  // namespace throng::test
