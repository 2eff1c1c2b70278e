#include "eval/embed/row_sorter.hpp"

#include <malloc.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "support/fixture.hpp"
#include "support/io_counts.hpp"

namespace throng {
namespace {

constexpr int64_t kDimensions = 12;
constexpr int64_t kRecordBytes = 16 + 4 * kDimensions;

struct Costs {
  int64_t blocks = 0;
  int64_t file_operations = 0;
  int64_t peak_bytes = 0;
};

int64_t allocated_bytes() { return static_cast<int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd); }
int64_t file_operations() { return test::io_count("syscr") + test::io_count("syscw"); }

/// Sorts `count` shuffled rows in the memory of `rows_in_memory`, and checks every value that comes out.
Costs sort_rows(int64_t count, int64_t rows_in_memory) {
  const Range rows{1000, 1000 + count};
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), rows.begin);
  std::ranges::shuffle(order, std::mt19937(count));
  const Path folder = test::scratch_folder();
  const int64_t bytes_before = allocated_bytes();
  const int64_t operations_before = file_operations();

  RowSorter sorter(rows, kDimensions, rows_in_memory * kRecordBytes, folder / "scratch");
  std::vector<float> embedding(kDimensions);
  for (const int64_t row : order) {
    std::iota(embedding.begin(), embedding.end(), static_cast<float>(row));
    sorter.add({row, 7 * row, embedding});
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder));
  Costs costs{.peak_bytes = allocated_bytes() - bytes_before};
  int64_t next = rows.begin;
  int64_t wrong = 0;
  sorter.drain([&](const EmbeddedBlock& block) {
    EXPECT_EQ(block.rows.begin, next);
    for (int64_t i = 0; i < block.rows.size(); ++i, ++next) {
      std::iota(embedding.begin(), embedding.end(), static_cast<float>(next));
      wrong += block.labels.as<int64_t>()[i] != 7 * next ||
               !std::equal(embedding.begin(), embedding.end(), block.embeddings.as<float>() + i * kDimensions);
    }
    ++costs.blocks;
    costs.peak_bytes = std::max(costs.peak_bytes, allocated_bytes() - bytes_before);
  });
  costs.file_operations = file_operations() - operations_before;
  EXPECT_EQ(next, rows.end);
  EXPECT_EQ(wrong, 0);
  return costs;
}

TEST(RowSorter, GivesEveryRowInOrderAtAnyDepth) {
  EXPECT_EQ(sort_rows(0, 10).blocks, 0);
  EXPECT_EQ(sort_rows(10, 10).blocks, 1);
  EXPECT_EQ(sort_rows(11, 10).blocks, 2);
  EXPECT_EQ(sort_rows(640, 10).blocks, 64);
  EXPECT_EQ(sort_rows(641, 10).blocks, 65);
  EXPECT_EQ(sort_rows(1280, 10).blocks, 128);
  EXPECT_EQ(sort_rows(3, 0).blocks, 3);
}

TEST(RowSorter, FileOperationsGrowWithBlocksAndMemoryDoesNotGrow) {
  constexpr int64_t kRowsInMemory = 8192;
  for (const int64_t blocks : {4, 40}) {
    const Costs costs = sort_rows(blocks * kRowsInMemory, kRowsInMemory);
    EXPECT_EQ(costs.blocks, blocks);
    // A block is written in 64 pieces and read back in 64. Reading the counts takes a few calls more.
    EXPECT_NEAR(costs.file_operations, 128 * blocks, 8);
    EXPECT_LT(costs.peak_bytes, kRowsInMemory * kRecordBytes * 11 / 10);
  }
}

}  // namespace
}  // namespace throng
