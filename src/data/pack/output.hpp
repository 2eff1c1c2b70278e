// The folder that `pack` writes. Until publish(), it shows no new data set, and an older one in it stays whole.
#pragma once

#include <optional>
#include <string_view>

#include "comm/communicator.hpp"
#include "core/files.hpp"
#include "core/folder_lock.hpp"

namespace throng::pack {

constexpr std::string_view kSkippedName = "skipped.txt";

/// An output folder, and the staging folder in which one job at a time writes its files. That is FOLDER.partial, or if
/// the folder exists already, FOLDER/dataset.partial. The staging folder outlasts a job that is cut off.
/// The constructor is collective. Only rank 0 may call the methods that change files.
class OutputFolder {
 public:
  /// Refuses a `folder` that a live job is writing.
  OutputFolder(const Path& folder, bool force, const Communicator& ranks);

  const Path& folder() const { return folder_; }
  const Path& staging() const { return staging_; }
  /// For the files that are no part of the result.
  Path scratch() const { return staging_ / "scratch"; }

  /// Without `force`, refuses a folder that is not empty. Even with it, only a data set's files are ever replaced.
  void refuse_contents() const;
  /// Empties the staging folder.
  void clear() const;
  /// Moves the staged data set into the output folder. After a kill at any point, another call finishes the move.
  void publish() const;
  /// Whether publish() has removed the old data set.
  bool has_removed_old_data() const;
  /// Publishes staged files that are no data set, and unlocks. They appear atomically if the output folder is new.
  void publish_plain_files();
  /// Releases the lock, and leaves the staging folder as it is.
  void unlock() { lock_.reset(); }
  /// Removes the staging folder with all that is left in it, and releases the lock.
  void close();

 private:
  void lock();
  bool is_inside() const { return staging_.parent_path() == folder_; }

  Path folder_;
  Path staging_;
  bool force_;
  std::optional<FolderLock> lock_;
};

}  // namespace throng::pack
