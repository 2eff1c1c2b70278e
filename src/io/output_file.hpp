// A file that a user has asked a command to write. Every such file goes through this class.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/communicator.hpp"
#include "core/folder_lock.hpp"

namespace throng {

struct OutputRules {
  bool force = false;        ///< whether a file of that name may be replaced
  std::vector<Path> inputs;  ///< the command's own, which never are
};

/// The file is written inside a folder NAME.throng-partial, which one job at a time locks, and is moved out when it is
/// whole. Nothing else beside it is touched. The constructor and commit() are collective.
class OutputFile {
 public:
  /// Call it before the work. Refuses an output that another job is writing, or that would replace an input, a
  /// checkpoint, a part of a data set, or without `force` anything.
  OutputFile(Path path, OutputRules rules, const Communicator& ranks);

  /// Where to write. It has the output's file name, and scratch files may go beside it.
  Path staged() const { return staging_ / path_.filename(); }
  /// All ranks must have closed the file.
  void commit();

 private:
  void refuse_loss() const;
  void lock();

  Path path_;
  Path staging_;
  OutputRules rules_;
  const Communicator& ranks_;
  std::optional<FolderLock> lock_;      ///< on rank 0
  std::optional<Temporary> temporary_;  ///< the staging folder, on rank 0
};

}  // namespace throng
