#include "io/hdf5.hpp"

#include <numeric>

#include "support/fixture.hpp"

namespace throng {
namespace {

using test::world;
using testing::ElementsAre;

/// A file with "a/rows", 3 x 2 and counting from 0. Beyond three ranks some have nothing to write.
Path counting_file() {
  Path path = test::scratch_folder() / "rows.h5";
  const Range mine = Partition(3, world().size())[world().rank()];
  std::vector<int32_t> values(mine.size() * 2);
  std::iota(values.begin(), values.end(), mine.begin * 2);
  h5::File file = h5::File::create(path, world());
  {
    const h5::Dataset rows = file.create_dataset("a/rows", DType::kInt32, {3, 2});
    rows.write(mine, host_buffer(values, 2));
    EXPECT_TRUE(mine.empty() || rows.last_transfer_was_collective());
  }
  file.create_dataset("nothing", DType::kFloat32, {0, 4}).write({}, {});
  file.set_attribute("count", int64_t{1} << 40);
  file.set_attribute("name", "José");
  file.close();
  world().barrier();
  return path;
}

TEST(Hdf5, WhatRanksWriteTogetherOneReadsAlone) {
  const h5::File file = h5::File::open(counting_file());
  EXPECT_THAT(file.dataset_names(), ElementsAre("a/rows", "nothing"));
  EXPECT_FALSE(file.has_dataset("a"));
  EXPECT_EQ(file.integer_attribute("count"), int64_t{1} << 40);
  EXPECT_EQ(file.text_attribute("name"), "José");
  const h5::Dataset rows = file.dataset("a/rows");
  EXPECT_EQ(rows.type(), DType::kInt32);
  const std::vector<double> values(6);
  rows.read({0, 3}, host_buffer(values, 2));
  EXPECT_THAT(values, ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Hdf5, ReadsSeveralRangesCollectivelyWhileOtherRanksReadNone) {
  const h5::File file = h5::File::open(counting_file(), world());
  const bool reads = world().rank() == world().size() - 1;
  const std::vector<Range> ranges = reads ? std::vector<Range>{{0, 1}, {2, 3}} : std::vector<Range>{};
  const std::vector<int64_t> values(ranges.size() * 2);
  file.dataset("a/rows").read(ranges, host_buffer(values, 2));
  EXPECT_EQ(values, (reads ? std::vector<int64_t>{0, 1, 4, 5} : std::vector<int64_t>{}));
}

TEST(Hdf5, ErrorsNameTheFileAndWhatWasWanted) {
  const Path path = counting_file();
  const h5::File file = h5::File::open(path);
  const std::vector<int32_t> values(8);
  EXPECT_THAT([&] { file.dataset("absent"); }, test::fails_with<Error>("absent", "rows.h5"));
  EXPECT_THAT([&] { file.text_attribute("count"); }, test::fails_with<Error>("count", "not one string"));
  EXPECT_THAT([&] { file.dataset("a/rows").read({0, 4}, host_buffer(values)); }, test::fails_with<Error>("has 3 rows"));
  EXPECT_THAT([&] { h5::File::open(path.parent_path() / "gone.h5"); },
              test::fails_with<Error>("gone.h5", "No such file"));
}

}  // namespace
}  // namespace throng
