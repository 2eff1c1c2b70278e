#include <numeric>

#include "diagnostics/io_check.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

TEST(Communicator, SplitsKeepTheOrderOfRanks) {
  const Communicator half = world().split(world().rank() % 2);
  std::vector<int> expected;
  for (int rank = world().rank() % 2; rank < world().size(); rank += 2) expected.push_back(rank);
  EXPECT_EQ(half.all_gather(world().rank()), expected);
  EXPECT_EQ(half.rank(), world().rank() / 2);
  EXPECT_EQ(world().node().size(), world().size());
  EXPECT_EQ(Communicator::self().size(), 1);
}

TEST(Communicator, OutlivesTheOneItWasMovedFrom) {
  Communicator kept = Communicator::self();
  {
    Communicator first = world().duplicate();
    Communicator second(std::move(first));
    kept = std::move(second);
  }
  EXPECT_EQ(kept.all_reduce(1, Reduction::kSum), world().size());
}

TEST(Communicator, ReducesWithoutLosingBits) {
  const int64_t large = int64_t{1} << 60;
  EXPECT_EQ(world().all_reduce(large + world().rank(), Reduction::kMax), large + world().size() - 1);
  EXPECT_EQ(world().all_reduce(-0.5 * world().rank(), Reduction::kMin), -0.5 * (world().size() - 1));
}

TEST(Communicator, CarriesTextOfAnyLength) {
  const auto text = [](int rank) { return std::string(rank * 3, rank % 2 == 0 ? '\0' : 'x'); };
  const int last = world().size() - 1;
  EXPECT_EQ(world().broadcast(text(world().rank()), last), text(last));
  EXPECT_EQ(world().broadcast(text(world().rank())), "");
  const std::vector<std::string> all = world().all_gather(text(world().rank()));
  for (int rank = 0; rank <= last; ++rank) EXPECT_EQ(all.at(rank), text(rank));
}

TEST(Communicator, GathersUnevenAndEmptyParts) {
  std::vector<int64_t> rows(world().size());
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<float> expected;
  for (const int64_t rank : rows) expected.insert(expected.end(), 2 * rank, static_cast<float>(rank));
  const std::vector<float> mine(2 * world().rank(), static_cast<float>(world().rank()));
  const std::vector<float> all(expected.size());
  world().all_gather(host_buffer(mine, 2), host_buffer(all, 2), rows);
  EXPECT_EQ(all, expected);
}

TEST(Communicator, SendsEachRankItsOwnPart) {
  const auto part = [](int from, int to) {
    return std::vector<std::byte>((from + 2 * to) % 3, static_cast<std::byte>(16 * from + to));
  };
  std::vector<std::byte> sent;
  std::vector<std::byte> expected;
  std::vector<int64_t> sent_bytes;
  std::vector<int64_t> expected_bytes;
  for (int peer = 0; peer < world().size(); ++peer) {
    std::ranges::copy(part(world().rank(), peer), std::back_inserter(sent));
    std::ranges::copy(part(peer, world().rank()), std::back_inserter(expected));
    sent_bytes.push_back(std::ssize(part(world().rank(), peer)));
    expected_bytes.push_back(std::ssize(part(peer, world().rank())));
  }
  std::vector<std::byte> received(99);
  EXPECT_EQ(world().all_to_all(sent, sent_bytes, received), expected_bytes);
  EXPECT_EQ(received, expected);
}

TEST(Communicator, KeepsDeviceMemoryFromMpi) {
  const Buffer on_gpu{.rows = 1, .space = Space::kCuda};
  EXPECT_THAT([&] { world().broadcast(on_gpu); }, fails_with<Error>("must be in host memory"));
  EXPECT_THAT([&] { world().all_reduce(on_gpu, Reduction::kSum); }, fails_with<Error>("must be in host memory"));
}

TEST(Communicator, AllRanksThrowTheFirstError) {
  const int first = world().size() / 2;
  try {
    world().agree([&] {
      if (world().rank() == first) throw InputError("the first");
      if (world().rank() > first) throw Error("a later one");
    });
    FAIL();
  } catch (const AgreedError& error) {
    EXPECT_EQ(error.status(), ExitStatus::kBadInput);
    EXPECT_THAT(error.what(), testing::EndsWith("the first"));
    EXPECT_THAT(error.what(), testing::StartsWith(first == 0 ? "the" : fmt::format("rank {} (", first)));
  }
}

TEST(Communicator, RunsWorkOnTheRootAlone) {
  int runs = 0;
  world().agree_on_root([&] { ++runs; });
  EXPECT_THAT((std::vector{runs, world().all_reduce(runs, Reduction::kSum)}), ElementsAre(world().is_root(), 1));
}

TEST(IoCheck, PassesAndLeavesNothing) {
  const Path folder = scratch_folder();
  EXPECT_EQ(check_collective_io(world(), folder, 1000).fault, "");
  world().barrier();
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

}  // namespace
}  // namespace throng::test
