#include "data/pack/bookmarks.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace throng::pack {
namespace {

/// WebFace42M's 70 zips, here of five sizes.
std::vector<Source> zips() {
  std::vector<Source> sources;
  sources.reserve(70);
  for (int64_t zip = 0; zip < 70; ++zip)
    sources.push_back({.kind = SourceKind::kArchive, .size = 2000 + 100 * (zip % 5)});
  return sources;
}

/// Checks that every unread piece goes to exactly one rank, and returns the busiest rank's pieces over the mean.
/// An archive has a piece for each of its bytes.
double imbalance(const std::vector<Source>& sources, const Bookmarks& bookmarks, int ranks) {
  std::vector<std::vector<int>> readers;
  readers.reserve(sources.size());
  for (const Source& source : sources) readers.emplace_back(source.size);
  int64_t most = 0;
  int64_t total = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    int64_t pieces = 0;
    const std::vector<Task> tasks = deal_tasks(sources, bookmarks, rank, ranks);
    for (const Task& task : tasks) {
      for (int64_t piece = 0; piece < sources[task.source].size; ++piece) {
        if (!task.buckets.contains(bucket_of(piece)) || bookmarks.samples_read(task.source, piece) == Bookmark::kEnd)
          continue;
        ++readers[task.source][piece];
        ++pieces;
      }
    }
    EXPECT_LE(std::ssize(tasks), 70 / ranks + 3);
    most = std::max(most, pieces);
    total += pieces;
  }
  int64_t wrong = 0;
  for (int64_t source = 0; source < std::ssize(sources); ++source) {
    for (int64_t piece = 0; piece < sources[source].size; ++piece) {
      wrong += readers[source][piece] != (bookmarks.samples_read(source, piece) == Bookmark::kEnd ? 0 : 1) ? 1 : 0;
    }
  }
  EXPECT_EQ(wrong, 0);
  return static_cast<double>(most * ranks) / static_cast<double>(total);
}

TEST(Bookmarks, AnyNumberOfRanksSharesSeventyZipsEvenly) {
  for (const int ranks : {1, 8, 64, 128, 256}) EXPECT_LT(imbalance(zips(), {}, ranks), 1.02) << ranks;
}

TEST(Bookmarks, OtherRanksShareWhatIsLeftEvenly) {
  const std::vector<Source> sources = zips();
  Bookmarks bookmarks;
  for (int rank = 0; rank < 24; ++rank) {
    const std::vector<Task> tasks = deal_tasks(sources, {}, rank, 24);
    bookmarks.add({.task = tasks[0], .piece = Bookmark::kEnd});
    bookmarks.add({.task = tasks[1], .piece = sources[tasks[1].source].size / 2, .samples = 7, .progress = 0.5});
  }
  for (const int ranks : {5, 24, 64}) EXPECT_LT(imbalance(sources, bookmarks, ranks), 1.02) << ranks;
}

}  // namespace
}  // namespace throng::pack
