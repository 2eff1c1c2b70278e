// Finds the files that a data set holds more than once, by sorting the hashes of their bytes across the ranks.
#pragma once

#include <string>
#include <vector>

#include "data/sorting/record_sorter.hpp"
#include "io/shard_file.hpp"

namespace throng::census {

/// The images that have the same bytes.
struct CopyGroup {
  struct Member {
    int64_t label = 0;
    std::string name;
  };
  int64_t images = 0;
  bool across_classes = false;
  int64_t first_row = 0;        ///< the least of their rows in the source
  std::vector<Member> members;  ///< the first few in the source; of two classes, if the group spans several
};

struct Copies {
  int64_t groups = 0;
  int64_t surplus_images = 0;  ///< all but one of each group
  int64_t groups_across_classes = 0;
  std::vector<CopyGroup> examples;  ///< a few: those across classes first, and then the largest
};

/// Collective. A new name in `folder` for a RoutedSorter's files.
Path scratch_file(const Path& folder, const Communicator& ranks);

class CopyFinder {
 public:
  /// What an image takes in memory or in the scratch file, with a name of usual length.
  static constexpr int64_t kBytesPerImage = 96;

  /// What does not fit `memory_bytes` goes to an unlinked file in the folder `scratch`.
  CopyFinder(const Communicator& ranks, int64_t memory_bytes, const Path& scratch);

  /// The sample must be intact. A note of it is held until the next exchange().
  void add(const StoredSample& sample, std::string_view name);
  /// These two are collective. The examples are on rank 0.
  void exchange() { sorter_.exchange(); }
  Copies finish();

 private:
  const Communicator& ranks_;
  RoutedSorter sorter_;
};

}  // namespace throng::census
