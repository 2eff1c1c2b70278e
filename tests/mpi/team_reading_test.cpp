#include <cstring>

#include "comm/gather.hpp"
#include "comm/sparse_exchange.hpp"
#include "data/load/loader.hpp"
#include "device/array.hpp"
#include "plan/sample_order.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/numbered_shards.hpp"

namespace throng::test {
namespace {

/// Shards of 9 MiB. In a window that holds all three, four or five ranks make two teams. An image's label is its
/// number.
constexpr ShardShape kShape{.shards = 3, .images = 48, .image_bytes = 192 * kKiB, .classes = 144};
constexpr int64_t kImages = kShape.shards * kShape.images;

class TeamReading : public testing::Test {
 protected:
  TeamReading() {
    const Path folder = scratch_folder();
    world().agree_on_root([&] { write_numbered_shards(folder, kShape); });
    dataset_ = open_dataset(folder, world());
  }

  static Deck deck_of(int64_t batch, const std::string& window, const std::string& on_bad = "fail") {
    return deck_with({"data.size=16", "train.micro_batch=2", fmt::format("train.batch={}", batch),
                      "data.window=" + window, "data.on_bad=" + on_bad});
  }

  /// The images of the first epoch, by number, in the order in which the ranks get them.
  std::vector<int64_t> load(const Deck& deck, const Communicator& ranks) const {
    IoQueue io;
    Loader loader(deck, training_set_of(dataset_), ranks, io, device(),
                  Partition(deck.train.batch, ranks.size())[ranks.rank()], 0);
    std::vector<int64_t> numbers;
    for (int64_t step = 0; step < kImages / deck.train.batch; ++step) {
      const Batch batch = loader.next();
      const std::vector<int64_t> labels = to_vector<int64_t>(batch[kLabel]);
      for (int64_t i = 0; i < std::ssize(labels); ++i) {
        EXPECT_EQ(batch[kPixels].as<uint8_t>()[i * batch[kPixels].columns], labels[i]);
      }
      std::ranges::copy(gather_rows(ranks, labels), std::back_inserter(numbers));
    }
    EXPECT_TRUE(loader.reads_were_collective());
    return numbers;
  }

  /// The same from SampleOrder alone, without reading anything.
  std::vector<int64_t> planned_order(const Deck& deck) const {
    std::vector<int64_t> numbers(kImages);
    SampleOrder order(dataset_.blocks, deck.seed, deck.data.window_bytes, 0);
    for (Window window = order.next(); window.epoch == 0; window = order.next()) {
      int64_t index = 0;
      for (const int64_t block : window.blocks) {
        const Range images = dataset_.blocks.images_of(block);
        for (int64_t image = images.begin; image < images.end; ++image) numbers[window.position_of(index++)] = image;
      }
    }
    numbers.resize(kImages / deck.train.batch * deck.train.batch);
    return numbers;
  }

  DatasetInfo dataset_;
};

TEST_F(TeamReading, KeepsThePlannedOrderWhetherABatchIsSmallerOrLargerThanAWindow) {
  for (const Deck& deck : {deck_of(4, "64MiB"), deck_of(10, "12MiB"), deck_of(70, "9MiB"), deck_of(70, "2MiB")}) {
    EXPECT_EQ(load(deck, world()), planned_order(deck)) << deck.train.batch;
  }
}

TEST_F(TeamReading, ReplacesALostShardAlikeOnAnyRanks) {
  world().agree_on_root([&] { std::filesystem::remove(dataset_.shard_path(1)); });
  const Deck deck = deck_of(12, "12MiB", "replace");
  const std::vector<int64_t> numbers = load(deck, world());
  EXPECT_EQ(numbers, load(deck, Communicator::self()));
  EXPECT_THAT(numbers, testing::Each(testing::AnyOf(testing::Lt(48), testing::Ge(96))));
}

TEST_F(TeamReading, NoticesAShardThatLacksItsLastByteWithOrWithoutSizesInTheIndex) {
  require_shards(dataset_, world());
  const Path shard = dataset_.shard_path(2);
  world().agree_on_root([&] { std::filesystem::resize_file(shard, std::filesystem::file_size(shard) - 1); });
  const auto check = [&] { require_shards(dataset_, world()); };
  EXPECT_THAT(check, fails_with<AgreedError>("shard-00002.h5, with images 96 to 143"));
  dataset_.shard_file_bytes.clear();
  EXPECT_THAT(check, fails_with<AgreedError>("shard-00002.h5, with images 96 to 143"));
}

TEST(SparseExchange, DeliversEachMessageInItsOwnExchange) {
  // Whether and how much a rank sends to another differs from one exchange to the next, and so do the ranks' speeds.
  const auto copies = [](int turn, int from, int to) { return (turn + from + 2 * to) % 3; };
  SparseExchange exchange(world());
  for (int turn = 0; turn < 30; ++turn) {
    const int own_mark = 100 * turn + world().rank();
    const std::vector<int> text(turn % 4 == 0 ? 50'000 : 1, own_mark);
    std::vector<SparseExchange::Message> messages;
    std::vector<int> expected;
    for (int other = 0; other < world().size(); ++other) {
      messages.insert(messages.end(), copies(turn, world().rank(), other), {other, std::as_bytes(std::span(text))});
      expected.insert(expected.end(), copies(turn, other, world().rank()), 100 * turn + other);
    }
    std::vector<int> marks;
    exchange.exchange(messages, [&](std::span<const std::byte> bytes) {
      EXPECT_EQ(bytes.size(), text.size() * sizeof(int));
      std::memcpy(&marks.emplace_back(), bytes.last(sizeof(int)).data(), sizeof(int));
    });
    EXPECT_THAT(marks, testing::UnorderedElementsAreArray(expected));
  }
}

}  // namespace
}  // namespace throng::test
