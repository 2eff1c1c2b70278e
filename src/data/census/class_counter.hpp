// Counts the images of each class, with the classes shared among the ranks.
#pragma once

#include <map>
#include <vector>

#include "comm/communicator.hpp"
#include "core/partition.hpp"

namespace throng::census {

struct ClassSize {
  int64_t label = 0;
  int64_t images = 0;
};

struct ClassSizes {
  std::map<int64_t, int64_t> classes_by_size;  ///< how many classes have each number of images
  std::vector<ClassSize> smallest;             ///< a few, the most extreme first, and of equal ones the lower label
  std::vector<ClassSize> largest;
};

class ClassCounter {
 public:
  ClassCounter(int64_t classes, const Communicator& ranks);

  /// Counts one image, which is held until the next exchange().
  void add(int64_t label);
  /// Collective.
  void exchange();
  /// Collective. The result is on rank 0.
  ClassSizes finish() const;

 private:
  const Communicator& ranks_;
  Partition owners_;
  std::vector<std::vector<ClassSize>> outgoing_;  ///< [ranks]
  std::vector<int64_t> images_;                   ///< [this rank's classes]
};

}  // namespace throng::census
