// `throng pack` turns sources into a shuffled data set. The result is the same on any number of ranks, and however
// often the job is cut off and started again. Each such start is called an "attempt".
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "data/pack/overview.hpp"
#include "data/pack/sources/source.hpp"

namespace throng::pack {

constexpr int64_t kDefaultShardBytes = 256 * kMiB;

struct ClassOptions {
  bool apart = false;  ///< whether one name in two sources is two classes
  int64_t min_images = 1;
  int64_t max_images = 0;   ///< a larger class keeps this many, drawn at random; 0 keeps all
  int64_t max_classes = 0;  ///< this many are drawn at random; 0 keeps all
  double holdout = 0;       ///< the fraction of the classes that go to the held-out data set, which is output 1
  uint64_t seed = 0;
};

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
  std::string labels;               ///< an HDF5 file with each row's cluster, or empty
  std::vector<std::string> edits;   ///< tables of edits
  bool new_classes = false;         ///< whether edits may send images to classes that no source has
  std::string keep_classes;         ///< a file that lists the classes to keep, or empty
  ListOptions lists;
  CaptionOptions captions;
  bool no_captions = false;      ///< whether the user has said that the sources' captions are to be left out
  int64_t max_side = 0;          ///< larger images are shrunk to this many pixels; 0 shrinks none
  std::string landmarks;         ///< a file of landmarks by which faces are aligned, or empty
  std::string landmark_columns;  ///< its columns, or empty to infer them
  int64_t quality = 95;          ///< of a JPEG that is shrunk or aligned
  int64_t shard_bytes = kDefaultShardBytes;  ///< a run of the spool is half this size

  /// Whether a user's file names images or classes, which can be checked only against all of the sources' names.
  bool refers_to_names() const { return !labels.empty() || !edits.empty() || !keep_classes.empty(); }
  /// Under `labels`, the sources need have none of their own.
  LabelRule label_rule() const { return LabelRule(labels.empty() ? label_from : "none"); }
};

struct Removed {
  int64_t classes = 0;
  int64_t images = 0;
};

struct EditCounts {
  int64_t dropped_images = 0;  ///< singly, or with their class
  int64_t relabelled_images = 0;
  int64_t merged_classes = 0;   ///< that have become part of another
  int64_t dropped_classes = 0;  ///< by a row of their own, or because no image is left in them
  int64_t new_classes = 0;
};

/// How the data sets differ from their sources.
struct Counts {
  int64_t skipped = 0;             ///< bad samples
  CaptionFaults bad_captions;      ///< among those
  int64_t shared_classes = 0;      ///< that have one name in several sources, and are one class
  int64_t unclustered_images = 0;  ///< to which --labels gives -1
  EditCounts edits;
  Removed too_rare;  ///< by --min-images
  Removed cut;       ///< by --keep-classes, --max-classes and --max-images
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
  std::vector<Example> examples;  ///< this and the next on rank 0
  std::vector<CaptionExample> caption_examples;
  Saved at_start;
  Saved at_end;
};

/// What a pack would find, from the names and labels alone.
struct Preview {
  int64_t source_images = 0;  ///< this and the next before the edits and the cuts
  int64_t source_classes = 0;
  Spread spread;
  std::vector<Example> examples;
  Counts counts;          ///< its `skipped` are the samples that show that they are bad without being decoded
  bool is_whole = false;  ///< false if the time was up before the sources' end; then nothing is cut
  bool has_captions = false;
  std::vector<CaptionExample> caption_examples;
};

/// Collective. Checks the options and finds their sources. Rank 0 looks, so that thousands of ranks do not all list one
/// folder.
std::vector<Source> agree_on_sources(const Options& options, const Communicator& ranks);

/// Collective, but the result is rank 0's alone. It writes nothing.
Preview preview(const Options& given, const Communicator& ranks);

/// Collective. Each rank decodes in `threads` threads.
Report run(const Options& given, const Communicator& ranks, int threads);

}  // namespace throng::pack
