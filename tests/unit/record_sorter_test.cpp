#include "data/sorting/record_sorter.hpp"

#include <algorithm>
#include <random>

#include "support/fixture.hpp"

namespace throng {
namespace {

using Records = std::vector<std::pair<SortKey, std::string>>;

/// Keys repeat, each of their words matters, and some have their top bit set. Payloads have 0 to `longest` bytes.
Records random_records(int count, int longest) {
  std::mt19937_64 random(count);
  Records records(count);
  for (auto& [key, payload] : records) {
    key = {random() % 4 << 62, random() % 8, random() % 64};
    payload.resize(random() % (longest + 1));
    for (char& byte : payload) byte = static_cast<char>(random());
  }
  return records;
}

void expect_sorted_by(RecordSorter& sorter, Records records) {
  for (const auto& [key, payload] : records) {
    const Bytes bytes = as_bytes(payload);
    sorter.add(key, {bytes.first(bytes.size() / 2), bytes.subspan(bytes.size() / 2)});
  }
  EXPECT_EQ(sorter.size(), std::ssize(records));
  Records drained;
  sorter.drain([&](const SortKey& key, Bytes payload) { drained.emplace_back(key, as_text(payload)); });
  EXPECT_EQ(sorter.size(), 0);
  EXPECT_TRUE(std::ranges::is_sorted(drained, {}, &Records::value_type::first));
  std::ranges::sort(records);
  std::ranges::sort(drained);
  EXPECT_TRUE(drained == records) << drained.size() << " records came back, of " << records.size();
}

TEST(RecordSorter, NeedsItsScratchFileOnlyBeyondItsMemory) {
  const Path nowhere = test::scratch_folder() / "missing" / "scratch";
  RecordSorter roomy(kMiB, nowhere);
  expect_sorted_by(roomy, {});
  expect_sorted_by(roomy, random_records(500, 20));
  RecordSorter tight(4 * kKiB, nowhere);
  EXPECT_THAT([&] { expect_sorted_by(tight, random_records(500, 20)); },
              test::fails_with<FileError>("missing/scratch"));
}

TEST(RecordSorter, SpillsLeavesNoFileAndCanBeUsedAgain) {
  const Path folder = test::scratch_folder();
  RecordSorter sorter(8 * kKiB, folder / "scratch");
  for (const int count : {2000, 3, 700}) expect_sorted_by(sorter, random_records(count, 40));
  for (uint64_t key = 0; key < 1000; ++key) sorter.add({key, 0, 0});
  EXPECT_TRUE(std::filesystem::is_empty(folder)) << "a killed job would leave it behind";
}

TEST(RecordSorter, MergesMoreRunsThanItReadsAtOnce) {
  // With so little memory each record is a run. 128 are merged at once, so the last count takes three passes.
  RecordSorter sorter(64, test::scratch_folder() / "scratch");
  for (const int runs : {127, 128, 129, 257, 128 * 128 + 1}) expect_sorted_by(sorter, random_records(runs, 9));
}

TEST(RecordSorter, TakesRecordsLargerThanItsMemory) {
  RecordSorter sorter(kKiB, test::scratch_folder() / "scratch");
  expect_sorted_by(sorter, random_records(60, 5000));
}

}  // namespace
}  // namespace throng
