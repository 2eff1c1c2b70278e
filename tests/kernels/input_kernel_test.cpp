#include <gmock/gmock.h>

#include <algorithm>

#include "kernels/network/activations.hpp"
#include "support/device_vector.hpp"

namespace throng::test {
namespace {

TEST(NormalisePixels, RoundsEveryByteToBf16AsNarrowDoes) {
  std::vector<uint8_t> bytes(size_t{3} * 256);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = i / 3;
  const DeviceVector<uint8_t> pixels(bytes, std::ssize(bytes));
  using Channels = std::array<float, 3>;
  for (const Channels mean : {Channels{0.5F, 0.5F, 0.5F}, Channels{0.485F, 0.456F, 0.406F}}) {
    for (const bool bgr : {false, true}) {
      const auto wide = DeviceVector<float>::filled(1, pixels.columns);
      const auto rounded = DeviceVector<BFloat16>::filled(1, pixels.columns);
      kernels::normalise_pixels(pixels, mean, {0.25F, 0.25F, 0.25F}, bgr, wide);
      kernels::normalise_pixels(pixels, mean, {0.25F, 0.25F, 0.25F}, bgr, rounded);
      std::vector<BFloat16> expected(bytes.size());
      std::ranges::transform(wide.read(), expected.begin(), narrow<BFloat16>);
      EXPECT_EQ(rounded.read(), expected);
      EXPECT_NEAR(wide.read().back(), (1 - mean[2]) / 0.25F, 1e-5);
    }
  }
}

}  // namespace
}  // namespace throng::test
