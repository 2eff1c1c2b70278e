#include <algorithm>

#include "core/random.hpp"
#include "data/augment/taps.hpp"
#include "data/augment/transform.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

Image noise(int width, int height, Random random) {
  Image image;
  image.reshape(width, height);
  for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = random.bits(static_cast<int64_t>(i));
  return image;
}

/// Filters each row, one byte at a time, and writes it as a column. So doing it twice filters both ways.
Image filtered_and_transposed(const Image& from, const Taps& taps) {
  Image to;
  to.reshape(from.height, static_cast<int>(taps.starts.size()));
  for (int y = 0; y < from.height; ++y) {
    for (int x = 0; x < to.height; ++x) {
      for (int colour = 0; colour < 3; ++colour) {
        int64_t sum = 1 << (kWeightBits - 1);
        for (int k = 0; k < taps.width; ++k)
          sum += from.row(y)[3 * (taps.starts[x] + k) + colour] * taps.weights_of(x)[k];
        to.row(x)[3 * y + colour] = std::clamp<int64_t>(sum >> kWeightBits, 0, 255);
      }
    }
  }
  return to;
}

TEST(Resize, GivesTheBytesOfPlainLoops) {
  for (int trial = 0; trial < 400; ++trial) {
    const Random random(1, "test", trial);
    const auto up_to = [&](int draw, int most) { return 1 + static_cast<int>(random.below(draw, most)); };
    const Image picture = noise(up_to(0, trial % 2 == 0 ? 70 : 6), up_to(1, trial % 3 == 0 ? 6 : 40), random.fork(0));
    Rectangle part{up_to(2, picture.width) - 1, up_to(3, picture.height) - 1};
    part.width = up_to(4, picture.width - part.x);
    part.height = up_to(5, picture.height - part.y);
    const int width = up_to(6, 50);
    const int height = up_to(7, 20);
    const auto filter = static_cast<Filter>(trial % 5);
    const bool antialias = trial % 7 < 4;

    const Taps across = taps_for({part.x, part.width, width, 0, width}, filter, antialias);
    const Taps down = taps_for({part.y, part.height, height, 0, height}, filter, antialias);
    Image resized;
    resize(picture, part, width, height, resized, filter, antialias);
    ASSERT_EQ(resized, filtered_and_transposed(filtered_and_transposed(picture, across), down)) << trial;
  }
}

TEST(Mirror, ReversesThePixelsOfEachRow) {
  for (const int width : {1, 2, 3, 21, 22, 43, 112, 131}) {
    const Image picture = noise(width, 3, Random(1, "test", width));
    Image mirrored = picture;
    mirror(mirrored);
    for (int y = 0; y < picture.height; ++y) {
      for (int x = 0; x < width; ++x) {
        const uint8_t* pixel = picture.row(y) + 3 * x;
        ASSERT_TRUE(std::equal(pixel, pixel + 3, mirrored.row(y) + 3 * (width - 1 - x))) << width << " " << x;
      }
    }
  }
}

}  // namespace
}  // namespace throng::test
