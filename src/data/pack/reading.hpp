// The first phase of a pack: the ranks read what is left of the sources into the spool.
#pragma once

#include <string>
#include <vector>

#include "data/pack/pack.hpp"
#include "data/pack/saved_work.hpp"
#include "data/pack/stop_flag.hpp"

namespace throng::pack {

/// What the phases of one pack share.
struct Job {
  const Options& options;
  const std::vector<Source>& sources;
  const std::string& password;
  LabelRule labels;
  UnusedLabelFiles& unused_label_files;
  const Communicator& ranks;
  int threads;
};

struct ReadingResult {
  bool stopped = false;
  std::string changed_source;  ///< names a source that has changed since an earlier attempt read it, or is empty
};

/// Collective. Checks the names, sizes and times of the files that earlier attempts read from folders and lists.
ReadingResult check_files(const Job& job, const Bookmarks& bookmarks, StopFlag& stop);

/// Collective. Resumes reading at the bookmarks of `work`, and adds the new runs to it.
ReadingResult read_sources(const Job& job, SavedWork& work, StopFlag& stop);

}  // namespace throng::pack
