// Counts how long a data set's captions are, and finds those that recur by sorting their hashes across the ranks.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/census/size_counters.hpp"
#include "data/sorting/record_sorter.hpp"

namespace throng::census {

struct RepeatedCaption {
  int64_t images = 0;
  std::string start;  ///< enough of it for a message
};

/// Captions are the same if their bytes are.
struct Repeats {
  int64_t distinct = 0;
  int64_t captions = 0;                    ///< that several images have
  int64_t images = 0;                      ///< that have one of those
  double chance = 0;                       ///< that two images drawn at random have the same caption
  std::vector<RepeatedCaption> commonest;  ///< a few, the commonest first
};

struct Captions {
  int64_t count = 0;
  FileSizes bytes;
  std::optional<Repeats> repeats;  ///< if they were looked for
};

class CaptionCounter {
 public:
  /// The most that finding repeats takes for an image, in memory or in the scratch file.
  static constexpr int64_t kBytesPerImage = 96;

  explicit CaptionCounter(const Communicator& ranks) : ranks_(ranks) {}

  /// Collective, before add(). What does not fit `memory_bytes` goes to an unlinked file in the folder `scratch`.
  void find_repeats(int64_t memory_bytes, const Path& scratch);
  /// A note of the caption may be held until the next exchange().
  void add(std::string_view caption);
  /// These two are collective. The commonest captions are on rank 0.
  void exchange();
  Captions finish();

 private:
  Repeats count_repeats(RecordSorter& sorted, int64_t images) const;

  const Communicator& ranks_;
  int64_t count_ = 0;
  FileSizeCounter sizes_;
  std::optional<RoutedSorter> sorter_;
};

}  // namespace throng::census
