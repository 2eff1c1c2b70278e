#include "data/sorting/record_sorter.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

std::string payload_of(uint64_t number, size_t least_bytes) {
  std::string payload(least_bytes + number % 7, static_cast<char>(number));
  return payload;
}

/// Record n starts on rank `from(n)` and goes to rank `to(n)`, in one of `rounds` exchanges.
void expect_routed(uint64_t records, size_t least_bytes, uint64_t rounds, const std::function<int(uint64_t)>& from,
                   const std::function<int(uint64_t)>& to) {
  RoutedSorter sorter(world(), 16 * kKiB, scratch_folder() / "scratch");
  for (uint64_t round = 0; round < rounds; ++round) {
    for (uint64_t number = records; number-- > 0;) {
      if (number / 5 % rounds != round || from(number) != world().rank()) continue;
      sorter.send(to(number), {number, 0, 0}, {as_bytes(payload_of(number, least_bytes))});
    }
    sorter.exchange();
  }
  std::vector<uint64_t> expected;
  for (uint64_t number = 0; number < records; ++number) {
    if (to(number) == world().rank()) expected.push_back(number);
  }
  std::vector<uint64_t> arrived;
  sorter.arrived().drain([&](const SortKey& key, Bytes payload) {
    arrived.push_back(key[0]);
    EXPECT_TRUE(as_text(payload) == payload_of(key[0], least_bytes)) << key[0];
  });
  EXPECT_EQ(arrived, expected);
}

int in_turn(uint64_t number) { return static_cast<int>(number % world().size()); }
int last_rank(uint64_t /*number*/) { return world().size() - 1; }

TEST(RoutedSorter, EachRankGetsItsRecordsInOrder) {
  expect_routed(3000, 0, 3, in_turn, [](uint64_t number) { return in_turn(number / 11); });
}

TEST(RoutedSorter, RanksWithNothingToSendTakePart) {
  expect_routed(0, 0, 1, in_turn, in_turn);
  expect_routed(2, 0, 2, last_rank, in_turn);
}

TEST(RoutedSorter, OneExchangeMayTakeSeveralMessages) {
  expect_routed(20, kMiB, 1, in_turn, last_rank);
  expect_routed(20, kMiB, 1, last_rank, in_turn);
}

}  // namespace
}  // namespace throng::test
