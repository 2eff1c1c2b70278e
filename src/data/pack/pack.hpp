// `throng pack` turns sources into a shuffled data set. The result is the same on any number of ranks, and however
// often the job is cut off and started again. Each such start is called an "attempt".
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/pack/class_table.hpp"
#include "data/pack/sources/source.hpp"

namespace throng::pack {

constexpr int64_t kDefaultShardBytes = 256 * kMiB;

/// An option that affects the data set must also be added to digest_of() in saved_work.cpp.
struct Options {
  std::vector<std::string> sources;
  std::string out;
  std::string holdout_out;
  std::string password_file;  ///< for encrypted zip files; rank 0 alone reads it
  bool force = false;
  bool skip_bad = false;
  ClassOptions classes;
  std::string label_from = "auto";  ///< see LabelRule
  ListOptions lists;
  int64_t max_side = 0;                      ///< larger images are shrunk to this many pixels; 0 shrinks none
  std::string landmarks;                     ///< a file of landmarks by which faces are aligned, or empty
  std::string landmark_columns;              ///< its columns, or empty to infer them
  int64_t quality = 95;                      ///< of a JPEG that is shrunk or aligned
  int64_t shard_bytes = kDefaultShardBytes;  ///< a run of the spool is half this size
};

/// How much is left out of the data sets.
struct Counts {
  int64_t skipped = 0;  ///< bad samples
  int64_t dropped_classes = 0;
  int64_t dropped_images = 0;
};

/// How far a pack has come.
struct Saved {
  int64_t images = 0;  ///< read into the spool
  int64_t shards = 0;  ///< written
};

struct Report {
  /// The data set in `out`, followed by any held-out one. Empty if a signal stopped the pack.
  std::vector<DatasetInfo> datasets;
  Counts counts;
  Spread spread;
  std::vector<Example> examples;  ///< on rank 0
  Saved at_start;
  Saved at_end;
};

/// What a pack would find, from the names and labels alone.
struct Preview {
  Spread spread;
  std::vector<Example> examples;
  int64_t bad_samples = 0;  ///< those that show it without being decoded
  bool is_whole = false;    ///< false if the time was up before the sources' end
};

/// Collective, but the result is rank 0's alone. It writes nothing.
Preview preview(const Options& options, const Communicator& ranks);

/// Collective. Each rank decodes in `threads` threads.
Report run(const Options& options, const Communicator& ranks, int threads);

}  // namespace throng::pack
