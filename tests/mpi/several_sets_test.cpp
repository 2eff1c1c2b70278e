// Several data sets as one: the turns that they take, their labels, and the loader's order on any ranks.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "comm/gather.hpp"
#include "data/load/loader.hpp"
#include "data/load/read_schedule.hpp"
#include "data/load/stream_plan.hpp"
#include "data/shared_classes.hpp"
#include "device/array.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/numbered_shards.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

TEST(SampleMix, GivesEveryRunOfSamplesItsSharesAndEachSetItsNumbersInTurn) {
  constexpr int64_t kLarge = 720'720'000'000;
  for (const std::vector<int64_t>& weights :
       {std::vector<int64_t>{7}, {1, 1}, {3, 1}, {1, 40, 9}, {5, 1, 1, 2, 11}, {kLarge, kLarge / 3, kLarge / 7}}) {
    const SampleMix mix(weights);
    const auto total = static_cast<double>(std::accumulate(weights.begin(), weights.end(), int64_t{0}));
    for (const int64_t first : {int64_t{0}, int64_t{3'000'000'000'000}}) {
      for (int64_t sample = first; sample < first + 200; ++sample) {
        const SampleMix::Draw draw = mix.draw(sample);
        ASSERT_EQ(mix.sample_of(draw), sample);
        for (int64_t set = 0; set < mix.sets(); ++set) {
          const Range own = mix.numbers_in(set, {sample, sample + 1});
          ASSERT_EQ(own.size(), set == draw.set ? 1 : 0);
          ASSERT_TRUE(set != draw.set || own.begin == draw.number);
          for (const int64_t count : {int64_t{8}, int64_t{37}, int64_t{1'000'000'007}}) {
            ASSERT_NEAR(mix.numbers_in(set, {sample, sample + count}).size(), count * (weights[set] / total),
                        mix.slack());
          }
        }
      }
    }
  }
}

TEST(SharedClasses, TellsSerialNumbersFromNames) {
  for (const char* name : {"0", "85741", "-1", "0_0_0000017", "2:15", "id_0000", "s1", "Greek/character01"}) {
    EXPECT_TRUE(may_be_serial_number(name)) << name;
  }
  for (const char* name : {"Ada_Lovelace", "id_0010", "s21", "n01440764", "1st", "\xE7\x8C\xAB"}) {
    EXPECT_FALSE(may_be_serial_number(name)) << name;
  }
}

/// Each image is a class of its own, so kept apart a label tells the set and the image. The third set is smaller than a
/// batch. By name, the second has the last 10 classes of the first, and the third has two of each.
constexpr std::array<ShardShape, 3> kMixedShapes{{{.shards = 6, .images = 10, .image_bytes = 900, .classes = 60},
                                                  {5, 5, 2000, 25, /*first_name=*/50},
                                                  {1, 4, 800, 4, /*first_name=*/58}}};
constexpr std::array<Range, 3> kLabelsApart{{{0, 60}, {60, 85}, {85, 89}}};
constexpr int64_t kMixedBatch = 12;

class SeveralSets : public testing::Test {
 protected:
  SeveralSets() {
    world().agree_on_root([&] {
      for (size_t set = 0; set < kMixedShapes.size(); ++set) write_numbered_shards(folders_[set], kMixedShapes[set]);
    });
  }

  Deck deck_of(std::vector<std::string> keys) const {
    keys.insert(keys.begin(), {fmt::format("data.train=['{}']", fmt::join(folders_, "', '")), "data.shared_names=apart",
                               "data.size=16", "train.batch=12", "train.micro_batch=2", "data.window=48KiB"});
    return deck_with(keys);
  }

  struct Drawn {
    std::vector<int64_t> labels;
    std::vector<int64_t> images;  ///< each one's number in its set, as its pixels show it
  };

  Drawn load(const Communicator& ranks, Range steps, const std::vector<std::string>& keys) const {
    const Deck deck = deck_of(keys);
    IoQueue io;
    Loader loader(deck, open_training_set(deck, ranks), ranks, io, device(),
                  Partition(kMixedBatch, ranks.size())[ranks.rank()], steps.begin);
    Drawn drawn;
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const Batch batch = loader.next();
      std::vector<int64_t> images(batch.size());
      for (int64_t i = 0; i < batch.size(); ++i) images[i] = batch[kPixels].as<uint8_t>()[i * batch[kPixels].columns];
      std::ranges::copy(gather_rows(ranks, images), std::back_inserter(drawn.images));
      std::ranges::copy(gather_rows(ranks, to_vector<int64_t>(batch[kLabel])), std::back_inserter(drawn.labels));
    }
    EXPECT_TRUE(loader.reads_were_collective());
    return drawn;
  }

  static std::vector<int64_t> those_of(size_t set, std::span<const int64_t> labels) {
    std::vector<int64_t> own;
    std::ranges::copy_if(labels, std::back_inserter(own), [&](int64_t one) { return kLabelsApart[set].contains(one); });
    return own;
  }

  Path scratch_ = scratch_folder();
  std::vector<std::string> folders_{scratch_ / "old/train", scratch_ / "new/train", scratch_ / "few"};
};

TEST_F(SeveralSets, MeetTheirSharesInEveryMicroBatchAndWrapWithANewShuffle) {
  const Drawn drawn = load(world(), {0, 20}, {"data.weights=[0.5, 0.25, 0.25]"});
  for (size_t set = 0; set < 3; ++set) {
    for (size_t first = 0; first < drawn.labels.size(); first += 4) {
      ASSERT_EQ(those_of(set, std::span(drawn.labels).subspan(first, 4)).size(), set == 0 ? 2 : 1);
    }
    const std::vector<int64_t> own = those_of(set, drawn.labels);
    const int64_t images = kLabelsApart[set].size();
    std::set<std::vector<int64_t>> orders;
    for (auto pass = own.begin(); own.end() - pass >= images; pass += images) {
      EXPECT_EQ(std::ssize(std::set(pass, pass + images)), images);
      orders.emplace(pass, pass + images);
    }
    EXPECT_GE(orders.size(), set < 2 ? 2 : 6);  // of 2, 2 and 15 passes; the last has 24 possible orders
  }
  for (size_t i = 0; i < drawn.labels.size(); ++i) {
    const Range labels = *std::ranges::find_if(kLabelsApart, [&](Range one) { return one.contains(drawn.labels[i]); });
    ASSERT_EQ(drawn.images[i], drawn.labels[i] - labels.begin);
  }
}

TEST_F(SeveralSets, WithoutWeightsGiveEveryImageOnceBeforeAnyTwice) {
  const std::vector<int64_t> labels = load(world(), {0, 15}, {}).labels;
  for (const int64_t first : {0, 89}) EXPECT_EQ(std::set(&labels[first], &labels[first + 89]).size(), 89);
}

TEST_F(SeveralSets, HaveOneOrderOnAnyRanksAndFromAnyStep) {
  // The second has windows of one block, and a set that most batches lack. The third has lost a shard.
  const std::vector<std::vector<std::string>> cases{
      {"data.weights=[1, 2, 4]"}, {"data.weights=[30, 1, 9]", "data.window=1KiB"}, {"data.on_bad=replace"}};
  for (const std::vector<std::string>& keys : cases) {
    if (&keys == &cases.back()) world().agree_on_root([&] { std::filesystem::remove(shard_path(folders_[1], 2)); });
    const std::vector<int64_t> alone = load(Communicator::self(), {0, 16}, keys).labels;
    for (const int64_t step : {0, 5, 11}) {
      EXPECT_EQ(load(world(), {step, 16}, keys).labels, std::vector(alone.begin() + step * kMixedBatch, alone.end()));
    }
  }
}

TEST_F(SeveralSets, ResumeLateInARunWithoutReplayingIt) {
  constexpr int64_t kLate = 5'000'000'000;
  const std::vector<int64_t> two = load(world(), {kLate, kLate + 2}, {}).labels;
  EXPECT_EQ(load(world(), {kLate + 1, kLate + 2}, {}).labels, std::vector(two.begin() + kMixedBatch, two.end()));
}

TEST_F(SeveralSets, MergeByNameWithoutChangingTheOrder) {
  const std::vector<int64_t> apart = load(world(), {0, 8}, {}).labels;
  const std::vector<int64_t> merged = load(world(), {0, 8}, {"data.shared_names=merge"}).labels;
  for (size_t i = 0; i < apart.size(); ++i) {
    const size_t set = apart[i] < 60 ? 0 : (apart[i] < 85 ? 1 : 2);
    // The names count from 0 without a gap, so a merged class's label is its name.
    ASSERT_EQ(merged[i], kMixedShapes[set].first_name + apart[i] - kLabelsApart[set].begin);
  }
  const TrainingSet set = open_training_set(deck_of({}), world());
  const StringTable names = class_names(set, {59, 86});
  EXPECT_THAT((std::vector{names[0], names[1], names[26]}), ElementsAre("old/train/59", "new/train/50", "few/58"));
  StringTable asked;
  for (const char* name : {"3", "74", "55", "new/train/55", "75"}) asked.push_back(name);
  EXPECT_THAT(labels_of_names(set, asked), ElementsAre(3, 84, kSeveralClasses, 65, kNoSuchClass));
}

TEST_F(SeveralSets, HaveAFingerprintOfTheirOrderWeightsAndLabels) {
  const auto fingerprint = [&](const std::string& key) {
    return open_training_set(deck_of({key}), world()).fingerprint;
  };
  const std::set different{
      fingerprint("seed=1"), fingerprint("data.shared_names=merge"), fingerprint("data.weights=[1, 1, 1]"),
      fingerprint("data.weights=[1, 1, 0]"),
      fingerprint(fmt::format("data.train=['{}', '{}', '{}']", folders_[1], folders_[0], folders_[2]))};
  EXPECT_EQ(different.size(), 5);
  EXPECT_EQ(fingerprint("data.weights=[1, 2, 7]"), fingerprint("data.weights=[0.1, 0.2, 0.7]"));
  EXPECT_EQ(fingerprint("data.train=" + folders_[1]), open_dataset(folders_[1]).fingerprint);
}

TEST_F(SeveralSets, ShareOneWindow) {
  const Deck deck = deck_of({"data.weights=[1, 2, 4]"});
  const TrainingSet set = open_training_set(deck, world());
  const std::vector<StreamPlan> streams = plan_streams(deck, set);
  int64_t bytes = 0;
  for (const StreamPlan& stream : streams) {
    SampleOrder order(stream.part->dataset.blocks, stream.seed, stream.window_bytes, 0);
    for (int64_t pass = 0; pass < stream.passes_in_window; ++pass) {
      for (const int64_t block : order.next().blocks) bytes += stream.part->dataset.blocks.weight(block);
    }
  }
  EXPECT_GT(streams[2].passes_in_window, 1);
  EXPECT_THAT(bytes, testing::AllOf(testing::Gt(24 * kKiB), testing::Le(48 * kKiB)));
}

TEST(ManyClasses, AreMergedInSeveralPassesAndNamedInSlabs) {
  if (world().size() != 2) GTEST_SKIP() << "once is enough, since one rank merges them";
  const Path folder = scratch_folder();
  world().agree_on_root([&] {
    write_numbered_shards(folder / "a", {1, 1, 800, 300'000, /*first_name=*/100'000});
    write_numbered_shards(folder / "b", {1, 2, 800, 450'000});
  });
  const std::string sets = fmt::format("data.train=['{0}/a', '{0}/b']", folder.string());
  const TrainingSet set = open_training_set(deck_with({sets, "data.shared_names=merge"}), world());
  ASSERT_EQ(set.classes, 450'000);
  EXPECT_EQ(set.label_map_bytes(), 4 * 450'000);
  int64_t wrong = 0;
  for (int64_t name = 0; name < 450'000; ++name) {
    const int64_t label = name < 100'000 ? 300'000 + name : (name < 400'000 ? name - 100'000 : name);
    wrong += set.parts[1].label_of(name) != label ? 1 : 0;
  }
  const StringTable names = class_names(set, {299'999, 400'001});
  ASSERT_EQ(names.size(), 100'002);
  for (int64_t name = 0; name < 100'000; ++name) wrong += names[name + 1] != std::to_string(name) ? 1 : 0;
  EXPECT_EQ(wrong, 0);
  EXPECT_THAT((std::vector{names[0], names[100'001]}), ElementsAre("399999", "400000"));
}

}  // namespace
}  // namespace throng::test
