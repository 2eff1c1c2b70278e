#include <rapidcheck/gtest.h>

#include <set>

#include "core/files.hpp"
#include "core/host.hpp"
#include "core/partition.hpp"
#include "core/random.hpp"
#include "core/units.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

TEST(Host, ReadsACoreQuotaOfEitherCgroupVersion) {
  const Path group = scratch_folder();
  EXPECT_GT(core_quota_of(group), 1 << 20);
  write_file(group / "cpu.cfs_period_us", "100000\n");
  write_file(group / "cpu.cfs_quota_us", "-1\n");
  write_file(group / "cpu.max", "max 100000\n");
  EXPECT_GT(core_quota_of(group), 1 << 20);
  write_file(group / "cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(core_quota_of(group), 4);
  write_file(group / "cpu.max", "150000 100000\n");
  EXPECT_EQ(core_quota_of(group), 2);
}

RC_GTEST_PROP(Partition, CoversItsRangeEvenlyAndKnowsTheOwners, ()) {
  const Partition parts(*rc::gen::inRange(0, 200), *rc::gen::inRange(1, 40));
  int64_t next = 0;
  for (int64_t part = 0; part < parts.parts(); ++part) {
    RC_ASSERT(parts[part].begin == next);
    RC_ASSERT(parts.largest() - parts[part].size() <= 1);
    for (; next < parts[part].end; ++next) RC_ASSERT(parts.owner(next) == part);
  }
  RC_ASSERT(next == parts.total());
}

RC_GTEST_PROP(Permutation, GivesEachIndexOnce, (uint64_t seed)) {
  const int64_t size = *rc::gen::inRange(1, 300);
  const Permutation shuffle(size, Random(seed, "test"));
  std::set<int64_t> seen;
  for (int64_t i = 0; i < size; ++i) seen.insert(shuffle(i));
  RC_ASSERT(std::ssize(seen) == size);
  RC_ASSERT(*seen.rbegin() == size - 1);
}

TEST(Units, SizesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_bytes("40GiB", "--memory"), 40 * kGiB);
  EXPECT_EQ(parse_bytes("1.5 GB", "--memory"), 1'500'000'000);
  EXPECT_EQ(parse_bytes("2G", "--memory"), 2 * kGiB);
  for (const char* wrong : {"", "lots", "-1GiB", "4 parsecs", "1e30TB", "nanGB"}) {
    EXPECT_THAT([&] { parse_bytes(wrong, "--memory"); }, fails_with("--memory")) << wrong;
  }
}

}  // namespace
}  // namespace throng::test
