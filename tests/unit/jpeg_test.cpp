// The JPEG decoder's short cuts, each against decoding the whole file with a new decoder.
#include <cstdio>
#include <cstdlib>
// This needs <cstdio> first.
#include <jpeglib.h>

#include <future>

#include "data/augment/augment.hpp"
#include "data/synth/synth.hpp"
#include "formats/images/image_part.hpp"
#include "formats/images/jpeg_into.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

using namespace std::string_view_literals;

/// Smooth shapes and sharp edges, under noise that differs from colour to colour.
Image photo(int width, int height, int grain) {
  Image image;
  resize(draw_face(1, 2, 3, 96), {0, 0, 96, 96}, width, height, image, Filter::kNearest);
  const Random random(1, "grain");
  for (int64_t i = 0; uint8_t& value : image.pixels) {
    value = std::clamp<int64_t>(value + random.below(i++, 2 * grain + 1) - grain, 0, 255);
  }
  return image;
}

struct Encoding {
  int across = 2;  ///< how many brightness samples there are to each of the other colours'
  int down = 2;
  J_COLOR_SPACE colours = JCS_YCbCr;
  bool is_progressive = false;
  int restart_blocks = 0;
  bool has_fitted_codes = false;
};

std::string encode(const Image& image, const Encoding& how) {
  jpeg_compress_struct codec{};
  jpeg_error_mgr errors{};
  codec.err = jpeg_std_error(&errors);
  jpeg_create_compress(&codec);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&codec, &bytes, &size);
  const bool has_inks = how.colours == JCS_CMYK;
  codec.image_width = has_inks ? image.width * 3 / 4 : image.width;  // any bytes will do for inks
  codec.image_height = image.height;
  codec.input_components = has_inks ? 4 : 3;
  codec.in_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_set_defaults(&codec);
  jpeg_set_colorspace(&codec, how.colours);
  jpeg_set_quality(&codec, 90, TRUE);
  codec.comp_info[0].h_samp_factor = how.across;
  codec.comp_info[0].v_samp_factor = how.down;
  codec.restart_interval = how.restart_blocks;
  codec.optimize_coding = how.has_fitted_codes ? TRUE : FALSE;
  if (how.is_progressive) jpeg_simple_progression(&codec);
  jpeg_start_compress(&codec, TRUE);
  for (int y = 0; y < image.height; ++y) {
    auto* row = const_cast<JSAMPROW>(image.row(y));
    jpeg_write_scanlines(&codec, &row, 1);
  }
  jpeg_finish_compress(&codec);
  jpeg_destroy_compress(&codec);
  const std::string file(reinterpret_cast<const char*>(bytes), size);
  std::free(bytes);
  return file;
}

std::string with_orientation(std::string file, char orientation) {
  std::string block(
      "\xFF\xE1\0\x22"
      "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0?\0\0\0\0\0\0"sv);
  block[block.find('?')] = orientation;
  return file.insert(2, block);
}

/// Removes the header's segments of one kind. Each has a marker of two bytes, and then its length.
std::string without_segments(std::string file, std::string_view marker) {
  for (size_t at = 2; file.substr(at, 2) != "\xFF\xDA";) {
    const size_t size = 2 + 256 * static_cast<uint8_t>(file[at + 2]) + static_cast<uint8_t>(file[at + 3]);
    if (file.substr(at, 2) == marker) {
      file.erase(at, size);
    } else {
      at += size;
    }
  }
  return file;
}

/// A new thread has a new decoder.
Image decoded_afresh(const std::string& file) {
  return std::async(std::launch::async, [&] { return decode_image(as_bytes(file)); }).get();
}

Image cut_out(const Image& picture, Rectangle part) {
  Image cut;
  resize(picture, part, part.width, part.height, cut);
  return cut;
}

Image decoded_part(const std::string& file, Rectangle part, std::optional<ImageSize> least_size = {}) {
  Image picture;
  const Rectangle place = decode_part(as_bytes(file), [&](int, int) { return part; }, least_size, picture);
  return cut_out(picture, place);
}

void expect_parts_as_in_whole(const std::string& file, bool is_decoded_in_part) {
  const Image whole = decoded_afresh(file);
  int smaller = 0;
  for (int trial = 0; trial < 150; ++trial) {
    const Random random(1, "test", trial);
    Rectangle part;
    const auto choose = [&](int width, int height) {
      EXPECT_EQ((ImageSize{height, width}), (ImageSize{whole.height, whole.width}));
      part = {static_cast<int>(random.below(0, width)), static_cast<int>(random.below(1, height))};
      part.width = trial % 5 == 0 ? width - part.x : 1 + static_cast<int>(random.below(2, width - part.x));
      part.height = trial % 7 == 0 ? height - part.y : 1 + static_cast<int>(random.below(3, height - part.y));
      return part;
    };
    Image picture;
    const Rectangle place = decode_part(as_bytes(file), choose, std::nullopt, picture);
    ASSERT_TRUE(cut_out(picture, place) == cut_out(whole, part))
        << part.width << " x " << part.height << " at " << part.x << ", " << part.y;
    smaller += picture.pixels.size() < whole.pixels.size() ? 1 : 0;
  }
  EXPECT_EQ(smaller > 0, is_decoded_in_part);
}

TEST(JpegPart, HasThePixelsOfTheWholeAtAnySubsampling) {
  for (const Image& picture : {photo(101, 75, 60), photo(64, 32, 60), photo(3, 35, 60), photo(34, 2, 60)}) {
    for (const auto& [across, down] :
         {std::pair(1, 1), {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}, {3, 2}}) {
      SCOPED_TRACE(fmt::format("{} x {}, sampled {} x {}", picture.width, picture.height, across, down));
      expect_parts_as_in_whole(encode(picture, {across, down}), true);
    }
  }
}

TEST(JpegPart, HasThePixelsOfTheWholeInAnyKindOfFile) {
  const Image picture = photo(77, 53, 60);
  expect_parts_as_in_whole(encode(picture, {1, 1, JCS_GRAYSCALE}), true);
  expect_parts_as_in_whole(encode(picture, {2, 2, JCS_GRAYSCALE}), true);
  expect_parts_as_in_whole(encode(picture, {1, 1, JCS_RGB}), true);
  expect_parts_as_in_whole(encode(picture, {.restart_blocks = 3}), true);
  expect_parts_as_in_whole(encode(picture, {.is_progressive = true}), false);
  expect_parts_as_in_whole(encode(picture, {1, 1, JCS_CMYK}), false);
  expect_parts_as_in_whole(encode(picture, {}) + "trailing bytes", false);
  expect_parts_as_in_whole(encode_png(picture), false);
  for (char orientation = 1; orientation <= 8; ++orientation) {
    expect_parts_as_in_whole(with_orientation(encode(picture, {}), orientation), orientation == 1);
  }
}

TEST(JpegPart, ATruncatedFileIsRefusedWhereverThePartLies) {
  const std::string file = encode(photo(64, 64, 60), {});
  const std::string truncated = file.substr(0, file.size() - 100);
  EXPECT_THAT([&] { decoded_part(truncated, {0, 0, 8, 8}); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr("truncated")));
  EXPECT_THROW(decoded_part(truncated + "\xFF\xD9", {0, 56, 8, 8}), InputError);
  EXPECT_EQ(decode_image(as_bytes(file)), decoded_afresh(file));
}

TEST(JpegPart, IsReducedOnlyWhileBothSidesKeepTheLeastSize) {
  const std::string file = encode(photo(203, 181, 5), {});
  const auto size_of = [&](Rectangle part) {
    const Image image = decoded_part(file, part, ImageSize{20, 24});
    return ImageSize{image.height, image.width};
  };
  EXPECT_EQ(size_of({3, 5, 10, 10}), (ImageSize{10, 10}));
  EXPECT_EQ(size_of({3, 5, 47, 170}), (ImageSize{170, 47}));
  EXPECT_EQ(size_of({3, 5, 200, 39}), (ImageSize{39, 200}));
  EXPECT_EQ(size_of({3, 5, 48, 40}), (ImageSize{20, 24}));
  EXPECT_EQ(size_of({3, 5, 191, 170}), (ImageSize{42, 47}));
  EXPECT_EQ(size_of({0, 0, 203, 181}), (ImageSize{22, 25}));
}

double mean_difference(const Image& one, const Image& other) {
  double sum = 0;
  for (size_t i = 0; i < one.pixels.size(); ++i) sum += std::abs(one.pixels[i] - other.pixels[i]);
  return sum / static_cast<double>(one.pixels.size());
}

/// The part starts and ends on whole reduced pixels, and inside blocks. One reduced pixel aside, it is far off.
TEST(JpegPart, ReducedItResizesAlmostAsTheWholeDoes) {
  const Image picture = photo(403, 381, 20);
  const Rectangle part{24, 40, 328, 312};
  for (const Encoding& how : {Encoding{1, 1}, Encoding{2, 1}, Encoding{2, 2}, Encoding{1, 1, JCS_GRAYSCALE}}) {
    const std::string file = encode(picture, how);
    const Image whole = decoded_afresh(file);
    for (const int reduction : {2, 4, 8}) {
      const int side = 280 / reduction;
      const Image reduced = decoded_part(file, part, ImageSize::square(side));
      ASSERT_EQ(reduced.width, part.width / reduction);
      Image fast;
      Image exact;
      Image shifted;
      resize(reduced, {0, 0, reduced.width, reduced.height}, side, side, fast);
      resize(whole, part, side, side, exact);
      resize(whole, {part.x + reduction, part.y, part.width, part.height}, side, side, shifted);
      EXPECT_LT(mean_difference(fast, exact), 3) << reduction;
      EXPECT_GT(mean_difference(fast, shifted), 4) << reduction;
    }
  }
}

TEST(JpegPart, AResizedCropChangesOnlyWithReducedDecoding) {
  const std::string file = encode(photo(203, 181, 10), {});
  const std::string lossless = encode_png(decoded_afresh(file));
  const Framing framing{{32, 32}};
  const std::vector<View> views{{"large", {128, 128}}};
  InputMaker maker;
  for (int trial = 0; trial < 20; ++trial) {
    const Random random(1, "test", trial);
    AugmentSettings chances{.resized_crop = 1, .resized_crop_min_area = 0.3};
    const Image exact = maker.augmented(as_bytes(lossless), framing, chances, random);
    EXPECT_EQ(maker.augmented(as_bytes(file), framing, chances, random), exact);
    chances.reduced_decoding = true;
    EXPECT_NE(maker.augmented(as_bytes(file), framing, chances, random), exact);
    EXPECT_EQ(maker.augmented(as_bytes(file), framing, chances, random, views), exact) << "the view needs every pixel";
  }
}

TEST(JpegInto, ABatchGetsTheSamePixelsAndNothingBesideThem) {
  const Image picture = photo(37, 37, 60);
  const std::string usual = encode(picture, {});
  const AugmentSettings chances{.resized_crop = 0.1, .crop = 0.1, .low_res = 0.1, .colour = 0.1, .erase = 0.1};
  InputMaker maker;
  for (const std::string& file :
       {usual, encode(picture, {1, 1}), encode(picture, {1, 4}), encode(picture, {1, 1, JCS_GRAYSCALE}),
        encode(picture, {1, 1, JCS_RGB}), encode(picture, {.is_progressive = true}),
        encode(photo(50, 37, 60), {1, 1, JCS_CMYK}), with_orientation(usual, 6), encode_png(picture)}) {
    for (const Framing& framing : {Framing{{37, 37}}, Framing{{37, 37}, 0.8}, Framing{{37, 30}}}) {
      const auto between_marks = [](std::vector<uint8_t> pixels) {
        pixels.insert(pixels.begin(), 7);
        pixels.push_back(7);
        return pixels;
      };
      std::vector<uint8_t> batch = between_marks(std::vector<uint8_t>(framing.size.bytes()));
      maker.plain_into(&batch[1], as_bytes(file), framing);
      ASSERT_EQ(batch, between_marks(maker.plain(as_bytes(file), framing).pixels));
      for (int trial = 0; trial < 40; ++trial) {
        const Random random(1, "test", trial);
        maker.augmented_into(&batch[1], as_bytes(file), framing, chances, random);
        ASSERT_EQ(batch, between_marks(maker.augmented(as_bytes(file), framing, chances, random).pixels)) << trial;
      }
    }
  }
  std::vector<uint8_t> pixels(picture.pixels.size());
  EXPECT_TRUE(decode_jpeg_into(as_bytes(usual), {37, 37}, true, pixels.data()));
  EXPECT_THROW(decode_jpeg_into(as_bytes(usual).first(usual.size() - 100), {37, 37}, true, pixels.data()), InputError);
}

TEST(JpegDecoder, TakesNoTableFromTheFileBefore) {
  const std::string before = encode(photo(40, 40, 60), {.has_fitted_codes = true});
  const std::string file = encode(photo(48, 32, 20), {});
  const Image expected = decoded_afresh(file);

  decode_image(as_bytes(before));
  // A frame of a video has no Huffman tables, and means the standard ones.
  EXPECT_EQ(decode_image(as_bytes(without_segments(file, "\xFF\xC4"))), expected);
  decode_image(as_bytes(before));
  EXPECT_EQ(decoded_part(without_segments(file, "\xFF\xC4"), {0, 0, 48, 32}), expected);
  decode_image(as_bytes(before));
  EXPECT_THROW(decode_image(as_bytes(without_segments(file, "\xFF\xDB"))), InputError);
}

TEST(JpegDecoder, TakesNoScaleCropOrOrientationFromTheFileBefore) {
  const std::string file = encode(photo(90, 70, 20), {});
  const Image expected = decoded_afresh(file);
  decoded_part(file, {40, 20, 32, 32}, ImageSize{8, 8});
  EXPECT_EQ(decode_image(as_bytes(file)), expected);
  EXPECT_EQ(decode_image(as_bytes(with_orientation(file, 6))).width, 70);
  EXPECT_EQ(decode_image(as_bytes(file)), expected);
}

}  // namespace
}  // namespace throng::test
