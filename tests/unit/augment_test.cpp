#include "data/augment/augment.hpp"

#include <algorithm>
#include <set>

#include "config/data_keys.hpp"
#include "data/synth/synth.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

TEST(Augment, RectanglesKeepToTheirAreaAndAspect) {
  double least = 1;
  double most = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const auto [x, y, width, height] = random_rectangle(112, 112, 0.2, {16, 16}, Random(1, "test", trial));
    ASSERT_TRUE(x >= 0 && y >= 0 && x + width <= 112 && y + height <= 112);
    ASSERT_NEAR(std::log(1.0 * width / height), 0, std::log(4.0 / 3) + 0.03);
    least = std::min(least, width * height / (112.0 * 112));
    most = std::max(most, width * height / (112.0 * 112));
  }
  EXPECT_NEAR(least, 0.2, 0.01);
  EXPECT_GT(most, 0.95);
}

TEST(Augment, RectanglesTakeTheShapeOfTheInput) {
  for (int trial = 0; trial < 500; ++trial) {
    const auto [x, y, width, height] = random_rectangle(300, 200, 0.2, {256, 128}, Random(1, "test", trial));
    ASSERT_TRUE(x >= 0 && y >= 0 && x + width <= 300 && y + height <= 200);
    ASSERT_NEAR(std::log(2.0 * width / height), 0, std::log(4.0 / 3) + 0.03);
  }
  const Rectangle least = random_rectangle(1, 1, 0.2, {4096, 8}, Random(1, "test"));
  EXPECT_EQ(least.width * least.height, 1);
}

TEST(Augment, ColoursChangeAsInPillow) {
  const auto changed = [](ColourChange change) {
    Image image{2, 1, {200, 100, 0, 20, 40, 60}};
    change_colour(image, change, 0.5F);
    return image.pixels;
  };
  EXPECT_THAT(changed(ColourChange::kBrightness), ElementsAre(100, 50, 0, 10, 20, 30));
  EXPECT_THAT(changed(ColourChange::kContrast), ElementsAre(138, 88, 38, 48, 58, 68));
  EXPECT_THAT(changed(ColourChange::kSaturation), ElementsAre(159, 109, 59, 28, 38, 48));
}

/// Made from the picture and shrunk, a view must look like the input. It must also leave that as it is without it.
TEST(Augment, AViewShowsWhatTheInputShows) {
  const std::string encoded = encode_png(draw_face(1, 2, 3, 48));
  const AugmentSettings chances{.resized_crop = 0.4, .resized_crop_min_area = 0.3, .crop = 0.5, .colour = 0.5};
  const std::vector<View> views{{"large", {96, 96}, Filter::kCubic}, {"tall", {144, 48}}};
  InputMaker maker;
  for (const Framing& framing : {Framing{{48, 48}}, Framing{{24, 24}, 0.75}}) {
    for (int trial = 0; trial < 30; ++trial) {
      const Random random(1, "test", trial);
      const Image input = maker.augmented(as_bytes(encoded), framing, chances, random);
      ASSERT_EQ(maker.augmented(as_bytes(encoded), framing, chances, random, views).pixels, input.pixels);
      for (const Image& view : maker.views()) {
        Image shrunk;
        frame(view, {framing.size, 0, Filter::kArea}, shrunk);
        double error = 0;
        for (size_t i = 0; i < input.pixels.size(); ++i) error += std::abs(shrunk.pixels[i] - input.pixels[i]);
        EXPECT_LT(error / static_cast<double>(input.pixels.size()), 4) << trial << " " << view.height;
      }
    }
  }
}

TEST(Augment, EachHappensAsOftenAsTheDeckSays) {
  constexpr Framing kTall{{20, 12}};
  const std::string encoded = encode_png(draw_face(1, 2, 3, 16));
  InputMaker maker;
  const Image plain = maker.plain(as_bytes(encoded), kTall);
  for (const auto chance : {&AugmentSettings::crop, &AugmentSettings::low_res, &AugmentSettings::colour,
                            &AugmentSettings::flip, &AugmentSettings::resized_crop, &AugmentSettings::erase}) {
    AugmentSettings chances{.flip = 0};
    chances.*chance = 0.2;
    int changed = 0;
    for (int trial = 0; trial < 1000; ++trial) {
      const Image& input = maker.augmented(as_bytes(encoded), kTall, chances, Random(1, "test", trial));
      ASSERT_EQ((ImageSize{input.height, input.width}), kTall.size);
      changed += input == plain ? 0 : 1;
    }
    EXPECT_NEAR(changed, 200, 40);
  }
}

TEST(Augment, ErasedRectanglesKeepToTorchvisionsRanges) {
  std::vector<double> areas;
  std::vector<double> aspects;
  for (int trial = 0; trial < 2000; ++trial) {
    const auto [x, y, width, height] = rectangle_to_erase({600, 500}, Random(1, "test", trial));
    ASSERT_TRUE(x >= 0 && y >= 0 && x + width <= 500 && y + height <= 600);
    areas.push_back(width * height / (600.0 * 500));
    aspects.push_back(1.0 * height / width);
  }
  std::ranges::sort(aspects);
  EXPECT_NEAR(std::ranges::min(areas), 0.02, 0.002);
  EXPECT_NEAR(std::ranges::max(areas), 0.33, 0.002);
  EXPECT_NEAR(aspects.front(), 0.3, 0.01);
  EXPECT_NEAR(aspects[1000], 1, 0.1);
  EXPECT_NEAR(aspects.back(), 3.3, 0.05);
}

TEST(Augment, ErasingChangesOneRectangleAlikeInEveryViewAndNothingElse) {
  const std::string encoded = encode_png(draw_face(1, 2, 3, 48));
  const Framing framing{{40, 32}};
  const AugmentSettings others{.resized_crop = 0.5, .crop = 0.5, .low_res = 0.5, .colour = 0.5};
  AugmentSettings erasing = others;
  erasing.erase = 1;
  const std::vector<View> views{{"double", {80, 64}}};
  InputMaker maker;
  for (int trial = 0; trial < 30; ++trial) {
    const Random random(1, "test", trial);
    const Image whole = maker.augmented(as_bytes(encoded), framing, others, random);
    const Image erased = maker.augmented(as_bytes(encoded), framing, erasing, random, views);
    std::set<int> rows;
    std::set<int> columns;
    std::set<int> values;
    size_t changed = 0;
    for (int pixel = 0; pixel < 40 * 32; ++pixel) {
      const uint8_t* now = &erased.pixels[3 * pixel];
      if (std::equal(now, now + 3, &whole.pixels[3 * pixel])) continue;
      ++changed;
      rows.insert(pixel / 32);
      columns.insert(pixel % 32);
      values.insert(*now);
      ASSERT_TRUE(std::equal(now, now + 3, &maker.views()[0].pixels[3 * 2 * (pixel / 32 * 64 + pixel % 32)]));
    }
    EXPECT_EQ(changed, rows.size() * columns.size());
    EXPECT_LT(changed, 0.36 * 40 * 32);
    EXPECT_GT(values.size(), 15);
  }
}

TEST(Augment, TheCropBlackensAndMovesNothing) {
  Image image{3, 1, {1, 2, 3, 4, 5, 6, 7, 8, 9}};
  blacken_outside(image, {1, 0, 1, 1});
  EXPECT_THAT(image.pixels, ElementsAre(0, 0, 0, 4, 5, 6, 0, 0, 0));
}

TEST(Framing, ACentreCropTakesTheMiddleSquare) {
  Image wide;
  wide.reshape(8, 4);
  for (int i = 0; i < 8 * 4 * 3; ++i) wide.pixels[i] = i / 3;
  Image framed;
  frame(wide, {{2, 2}, 0.5}, framed);
  EXPECT_THAT(framed.pixels, ElementsAre(11, 11, 11, 12, 12, 12, 19, 19, 19, 20, 20, 20));
}

}  // namespace
}  // namespace throng::test
