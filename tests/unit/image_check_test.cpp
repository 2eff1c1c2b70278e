#include "data/pack/image_check.hpp"

#include "core/partition.hpp"
#include "core/random.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

/// Keeps a header with a damaged size from taking long.
constexpr int64_t kMostPixels = 10'000;

Image noise(int width, int height) {
  Image image;
  image.reshape(width, height);
  for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = static_cast<uint8_t>(split_mix(i) % 64 + i);
  return image;
}

/// The number of pixels, or the reason for refusing the picture.
template <class CountPixels>
std::string verdict(const CountPixels& count_pixels) {
  try {
    return std::to_string(count_pixels());
  } catch (const InputError& error) {
    return error.what();
  }
}

/// Returns whether the picture is refused.
bool expect_the_verdict_of_decoding(const std::string& bytes) {
  Image image;
  bool is_refused = true;
  const std::string decoded = verdict([&] {
    decode_image(as_bytes(bytes), image, kMostPixels);
    is_refused = false;
    return image.width * image.height;
  });
  EXPECT_EQ(verdict([&] { return pack::check_image(as_bytes(bytes), image, kMostPixels); }), decoded);
  return is_refused;
}

TEST(ImageCheck, CountsThePixelsOfAJpegFromAnEighthOfIt) {
  for (const int quality : {75, 95}) {  // with and without colours at half the resolution
    for (const auto& [width, height] : {std::pair{1, 1}, {7, 9}, {8, 16}, {17, 33}, {112, 112}}) {
      Image scratch;
      EXPECT_EQ(pack::check_image(as_bytes(encode_jpeg(noise(width, height), quality)), scratch), width * height);
      EXPECT_EQ(scratch.width, ceil_div(width, 8));
      EXPECT_EQ(scratch.height, ceil_div(height, 8));
    }
  }
}

TEST(ImageCheck, KeepsToTheLimitAndReadsOtherFormats) {
  Image scratch;
  for (const std::string& bytes : {encode_jpeg(noise(9, 11), 75), encode_png(noise(9, 11))}) {
    EXPECT_EQ(pack::check_image(as_bytes(bytes), scratch, 99), 99);
    EXPECT_THROW(pack::check_image(as_bytes(bytes), scratch, 98), TooManyPixels);
  }
}

TEST(ImageCheck, RefusesJustWhatDecodingRefuses) {
  for (const int quality : {75, 95}) {
    const std::string jpeg = encode_jpeg(noise(19, 17), quality);  // its last row of blocks is one pixel high
    int refused = 0;
    for (size_t at = 0; at < jpeg.size(); ++at) {
      SCOPED_TRACE(fmt::format("byte {} at quality {}", at, quality));
      for (const int flipped : {0x01, 0x10, 0xFF}) {
        std::string changed = jpeg;
        changed[at] = static_cast<char>(changed[at] ^ flipped);
        refused += expect_the_verdict_of_decoding(changed) ? 1 : 0;
      }
      expect_the_verdict_of_decoding(jpeg.substr(0, at));
      expect_the_verdict_of_decoding(jpeg.substr(0, at) + "\xFF\xD9");
    }
    EXPECT_GT(refused, 100);
    EXPECT_LT(refused, 3 * std::ssize(jpeg) - 100);
  }
}

TEST(ImageCheck, SeesWhatFollowsTheLastRow) {
  const std::string jpeg = encode_jpeg(noise(19, 17), 75);
  const auto before_the_end = [&](const std::string& more) { return std::string(jpeg).insert(jpeg.size() - 2, more); };
  EXPECT_TRUE(expect_the_verdict_of_decoding(before_the_end(jpeg.substr(jpeg.find("\xFF\xDA"), 20))));
  for (int marker = 0; marker < 256; ++marker) {
    SCOPED_TRACE(marker);
    expect_the_verdict_of_decoding(before_the_end({'\xFF', static_cast<char>(marker)}));
  }
}

}  // namespace
}  // namespace throng::test
