#include "data/load/read_schedule.hpp"

#include <map>
#include <set>

#include "data/load/loader.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

constexpr int64_t kShards = 1200;
constexpr int64_t kImageBytes = 7 * kKiB;
constexpr int64_t kImagesInBlock = 280;

/// The shape of WebFace42M, if a shard has 128 blocks.
DatasetInfo large_set(int64_t blocks_in_shard = 128) {
  DatasetInfo dataset{.most_pixels = 112 * 112};
  BlockTable& table = dataset.blocks;
  for (int64_t block = 1; block <= kShards * blocks_in_shard; ++block) {
    table.first_image.push_back(block * kImagesInBlock);
    table.first_byte.push_back(block * kImagesInBlock * kImageBytes);
    if (block % blocks_in_shard == 0) table.first_block.push_back(block);
  }
  dataset.images = table.first_image.back();
  return dataset;
}

/// What all ranks do for some windows.
struct Tally {
  std::vector<int64_t> opens;  ///< by rank
  int64_t heaviest_round = 0;  ///< of one rank
  size_t most_rounds = 0;      ///< of a window
  int64_t bytes = 0;
};

/// Also checks that each block is read once, at its place in the window, and that all ranks have the same rounds.
Tally follow(const BlockTable& table, int64_t window_bytes, int ranks, int windows) {
  std::vector<ReadSchedule> schedules;
  schedules.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) schedules.emplace_back(table, window_bytes, ranks, rank);
  SampleOrder order(table, 1, window_bytes, 0);
  Tally tally{std::vector<int64_t>(ranks)};
  for (; windows > 0; --windows) {
    const Window window = order.next();
    std::multimap<int64_t, int64_t> blocks_by_index;
    std::set<size_t> round_counts;
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<ReadRound> rounds = schedules[rank].deal(window);
      round_counts.insert(rounds.size());
      int64_t open_shard = -1;
      for (const ReadRound& round : rounds) {
        int64_t weight = 0;
        for (const ShardRead& part : round) {
          tally.opens[rank] += part.shard != open_shard ? 1 : 0;
          open_shard = part.shard;
          for (int64_t i = 0; i < std::ssize(part.blocks); ++i) {
            EXPECT_EQ(table.shard_of(part.blocks[i]), part.shard);
            blocks_by_index.emplace(part.first_index + i * kImagesInBlock, part.blocks[i]);
            weight += table.weight(part.blocks[i]);
          }
        }
        tally.heaviest_round = std::max(tally.heaviest_round, weight);
        tally.bytes += weight;
      }
    }
    std::multimap<int64_t, int64_t> expected;
    for (const int64_t block : window.blocks) expected.emplace(std::ssize(expected) * kImagesInBlock, block);
    EXPECT_EQ(blocks_by_index, expected);
    EXPECT_EQ(round_counts.size(), 1);
    tally.most_rounds = std::max(tally.most_rounds, *round_counts.rbegin());
  }
  return tally;
}

TEST(ReadSchedule, GivesARankOpensInProportionToItsShare) {
  const DatasetInfo dataset = large_set();
  for (const int ranks : {1, 7, 64, 250, 1024}) {
    const Tally tally = follow(dataset.blocks, kGiB, ranks, 25);
    EXPECT_LE(std::ranges::max(tally.opens), tally.bytes / ranks / (6 * kMiB) + 1) << ranks;
    EXPECT_LE(tally.heaviest_round, kRoundBytes + kMaxBlockBytes) << ranks;
  }
}

TEST(ReadSchedule, HasManyRanksReadAWindowsShardsAtOnce) {
  EXPECT_EQ(follow(large_set().blocks, kGiB, 1024, 5).most_rounds, 1);
}

TEST(ReadSchedule, GivesASmallShardToOneRankAndSeveralToARound) {
  const Tally tally = follow(large_set(1).blocks, 4 * kGiB, 16, 1);
  EXPECT_THAT(tally.opens, testing::Each(kShards / 16));
  EXPECT_EQ(tally.most_rounds, ceil_div(kShards / 16, kRoundBytes / kMaxBlockBytes));
}

TEST(LoaderBytes, CoversAReadersRoundAndDoesNotGrowWithTheRanks) {
  const TrainingSet dataset = training_set_of(large_set());
  const auto planned = [&](int ranks, const TrainingSet* known) {
    const Deck deck = test::deck_with({fmt::format("train.batch={}", 128 * ranks), "data.window=256MiB"});
    return loader_bytes(deck, ranks, 128, known);
  };
  const int64_t two_decoded_batches = 2 * 128 * 3 * 112 * 112;
  for (const TrainingSet* known : {&dataset, static_cast<const TrainingSet*>(nullptr)}) {
    EXPECT_GT(planned(1024, known), 2 * kRoundBytes + two_decoded_batches + 8 * kMiB);
    EXPECT_LT(planned(1024, known), planned(64, known));
  }
}

}  // namespace
}  // namespace throng
