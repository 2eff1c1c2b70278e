#include "data/load/loader.hpp"

#include <fstream>
#include <numeric>
#include <set>

#include "comm/gather.hpp"
#include "core/random.hpp"
#include "data/load/evaluation_reader.hpp"
#include "data/pack/pack.hpp"
#include "device/array.hpp"
#include "formats/images/image.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

constexpr int kImages = 251;
constexpr int kClasses = 10;
constexpr int kSide = 24;
constexpr int64_t kBatch = 12;
constexpr int64_t kSteps = kImages / kBatch;

/// Image n has the red n and the label n mod 10. The shards are tiny, so that there are many.
DatasetInfo numbered_images() {
  const Path folder = scratch_folder();
  world().agree_on_root([&] {
    Image image;
    image.reshape(kSide, kSide);
    for (int number = 0; number < kImages; ++number) {
      for (int at = 0; at < 3 * kSide * kSide; ++at) image.pixels[at] = at % 3 == 0 ? number : split_mix(at);
      std::filesystem::create_directories(folder / "source" / std::to_string(number % kClasses));
      std::ofstream(folder / fmt::format("source/{}/{}.png", number % kClasses, number)) << encode_png(image);
    }
  });
  pack::Options options{.sources = {folder / "source"}, .out = folder / "packed"};
  options.shard_bytes = 64 * kKiB;
  return pack::run(options, world(), 1).datasets[0];
}

struct Seen {
  std::vector<uint8_t> pixels;
  std::vector<int64_t> labels;
  bool collective = false;

  std::vector<int> numbers(Range steps) const {
    std::vector<int> found;
    for (int64_t i = steps.begin * kBatch; i < steps.end * kBatch; ++i) found.push_back(pixels[i * 3 * kSide * kSide]);
    return found;
  }
};

class LoaderTest : public testing::Test {
 protected:
  /// The global batches of `steps`.
  Seen load(const Communicator& ranks, Range steps, std::vector<std::string> keys = {}, bool threaded = true) const {
    keys.insert(keys.begin(), {"data.size=24", "train.batch=12", "train.micro_batch=2", "data.window=40KiB"});
    IoQueue io(threaded);
    Loader loader(deck_with(keys), training_set_of(dataset_), ranks, io, device(),
                  Partition(kBatch, ranks.size())[ranks.rank()], steps.begin);
    Seen seen;
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Batch batch = loader.next();
      std::ranges::copy(gather_rows(ranks, to_vector<uint8_t>(batch[kPixels])), std::back_inserter(seen.pixels));
      std::ranges::copy(gather_rows(ranks, to_vector<int64_t>(batch[kLabel])), std::back_inserter(seen.labels));
    }
    seen.collective = loader.reads_were_collective();
    return seen;
  }

  DatasetInfo dataset_ = numbered_images();
};

TEST_F(LoaderTest, GivesEachSampleOnceAnEpochWithItsLabel) {
  ASSERT_GT(dataset_.blocks.shards(), 3);
  const Seen seen = load(world(), {0, 2 * kSteps});
  const std::vector<int> first = seen.numbers({0, kSteps});
  const std::vector<int> second = seen.numbers({kSteps, 2 * kSteps});
  EXPECT_EQ(std::set(first.begin(), first.end()).size(), kSteps * kBatch);
  EXPECT_EQ(std::set(second.begin(), second.end()).size(), kSteps * kBatch);
  EXPECT_NE(first, second);
  for (size_t i = 0; i < first.size(); ++i) ASSERT_EQ(seen.labels[i], first[i] % kClasses);
}

TEST_F(LoaderTest, GivesTheSamePixelsOnAnyRanksAndFromAnyStep) {
  const std::vector<std::string> keys{"augment.crop=0.3", "augment.low_res=0.3", "augment.colour=0.3",
                                      "augment.resized_crop=0.3"};
  const Seen alone = load(Communicator::self(), {0, kSteps + 5}, keys);
  EXPECT_EQ(load(world(), {0, kSteps + 5}, keys).pixels, alone.pixels);
  const Seen resumed = load(world(), {7, kSteps + 5}, keys, /*threaded=*/false);
  EXPECT_TRUE(std::equal(resumed.pixels.rbegin(), resumed.pixels.rend(), alone.pixels.rbegin()));
}

TEST_F(LoaderTest, DrawsAugmentationsAfreshForEachStepAndPosition) {
  const Seen plain = load(world(), {0, kSteps}, {"augment.flip=0"});
  const Seen mixed = load(world(), {0, kSteps}, {"augment.flip=0.5"});
  std::set<std::vector<bool>> patterns;
  int64_t mirrored = 0;
  for (int64_t step = 0; step < kSteps; ++step) {
    std::vector<bool> pattern;
    for (int64_t image = step * kBatch; image < (step + 1) * kBatch; ++image) {
      const int64_t first_green = image * 3 * kSide * kSide + 1;
      pattern.push_back(mixed.pixels[first_green] != plain.pixels[first_green]);
    }
    mirrored += std::ranges::count(pattern, true);
    patterns.insert(pattern);
  }
  EXPECT_EQ(patterns.size(), kSteps);
  EXPECT_NEAR(mirrored, kSteps * kBatch / 2.0, 24);  // three standard deviations
}

TEST_F(LoaderTest, ReadsCollectivelyUnlessTheDeckSaysOtherwise) {
  const Seen together = load(world(), {0, kSteps}, {"data.hints=cb_nodes=1"});
  const Seen apart = load(world(), {0, kSteps}, {"data.collective=false"});
  EXPECT_TRUE(together.collective);
  EXPECT_FALSE(apart.collective);
  EXPECT_EQ(together.pixels, apart.pixels);
}

TEST_F(LoaderTest, ReplacesALostShardAlikeOnAnyRanks) {
  world().agree_on_root([&] { std::filesystem::remove(dataset_.shard_path(1)); });
  const Seen seen = load(world(), {0, kSteps}, {"data.on_bad=replace"});
  EXPECT_EQ(seen.pixels, load(Communicator::self(), {0, kSteps}, {"data.on_bad=replace"}).pixels);
  const std::vector<int> numbers = seen.numbers({0, kSteps});
  for (size_t i = 0; i < numbers.size(); ++i) ASSERT_EQ(seen.labels[i], numbers[i] % kClasses);
}

TEST_F(LoaderTest, TheEvaluationReaderGivesEveryImageOnce) {
  IoQueue io;
  EvaluationReader reader(dataset_, world(), io, device(), {ImageSize::square(kSide)}, 7);
  std::vector<int64_t> rows;
  for (Batch batch; (batch = reader.next()).size() > 0;) {
    std::ranges::copy(to_vector<int64_t>(batch.ids), std::back_inserter(rows));
  }
  rows = gather_rows(world(), rows);
  std::ranges::sort(rows);
  std::vector<int64_t> all(kImages);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_EQ(rows, all);
}

}  // namespace
}  // namespace throng::test
