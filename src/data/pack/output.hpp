// A data set in the making. Until commit(), nothing at its place looks like one, and an older one there is whole.
#pragma once

#include <optional>
#include <vector>

#include "data/pack/spool.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {

constexpr std::string_view kSkippedName = "skipped.txt";

/// A folder that appears whole or not at all. Every call but the accessors is collective.
class OutputFolder {
 public:
  /// Refuses a `folder` that a live job is writing, and without `force` one that holds anything. Of what it holds, only
  /// a data set is ever replaced.
  OutputFolder(const Path& folder, bool force, const Communicator& ranks);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  const Path& folder() const { return folder_; }
  /// Where the files go for now, and a folder in it that commit() removes.
  const Path& staging() const { return staging_; }
  Path scratch() const { return staging_ / "scratch"; }

  void commit();

 private:
  void prepare(bool force);
  void move_in() const;

  const Communicator& ranks_;
  Path folder_;
  Path staging_;
  bool inside_ = false;  ///< whether staging lies in a folder that exists, which may be a mount point
  int lock_ = -1;
  std::optional<PendingFile> pending_;  ///< on rank 0
};

struct Output {
  OutputFolder& folder;
  const StringTable& class_names;
};

/// Collective. Writes the spool's samples to `outputs` by their classes' `destinations`, and commits them.
std::vector<DatasetInfo> write_datasets(Spool& spool, const std::vector<Destination>& destinations,
                                        const std::vector<Output>& outputs, int64_t most_pixels,
                                        const Communicator& ranks);

}  // namespace throng::pack
