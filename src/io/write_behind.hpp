// Keeps the disk busy while a large file is still being written, so that syncing the file has little left to wait for.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "core/files.hpp"

namespace throng {

/// It is only a hint, and so ignores errors. The sync that must follow reports them.
class WriteBehind {
 public:
  /// The file must exist.
  explicit WriteBehind(const Path& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}
  WriteBehind(const WriteBehind&) = delete;
  WriteBehind& operator=(const WriteBehind&) = delete;
  ~WriteBehind() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  /// Starts what has been written so far on its way to the disk, without waiting for it to arrive.
  void start() const { sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE); }

 private:
  int descriptor_;
};

}  // namespace throng
