// One pass over a packed data set that finds what is wrong with it and counts what it holds, for `throng inspect`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/census/caption_counter.hpp"
#include "data/census/class_counter.hpp"
#include "data/census/copy_finder.hpp"
#include "data/census/size_counters.hpp"

namespace throng::census {

struct Request {
  /// Without it, only the images' labels and sizes are read, and a sample of the images themselves.
  bool read_all = false;
  /// For finding copies and repeated captions: what a rank may hold, and the folder that takes the rest.
  int64_t memory_bytes = 0;
  Path scratch;
};

/// All ranks get the two lists of sentences, and rank 0 the figures. Those leave out what was found damaged.
struct Census {
  std::vector<std::string> lost_shards;  ///< one for each that is missing, truncated or from another data set
  std::vector<std::string> damage;       ///< one for each image or table that was read and is not as it was written

  ClassSizes classes;
  FileSizes files;
  int64_t images_read = 0;
  Pictures pictures;                 ///< of those that were read
  std::optional<Copies> copies;      ///< if all were
  std::optional<Captions> captions;  ///< of those that were read, if the set has any
};

/// Collective: each rank opens its share of the shards once, calling HDF5 on this thread. The figures do not depend on
/// the ranks. Writes nothing into the data set.
Census take_census(const DatasetInfo& dataset, const Request& request, const Communicator& ranks);

}  // namespace throng::census
