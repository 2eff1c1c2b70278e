// Reading users' files, and writing ours so that no failure leaves half of one.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace throng {

using Path = std::filesystem::path;

/// Expands a leading `~` and every `${VAR}`. An unset variable is an error, whose message starts with `what`.
std::string expand_path(std::string_view text, std::string_view what);

/// One spelling for each place, for comparing paths that users gave: absolute, with links resolved and a closing slash.
/// The place need not exist. An empty path stays empty.
std::string real_path(const Path& path);

/// A whole file's bytes. `what` says in the error what the file was meant to be, as in "the deck".
std::string read_file(const Path& path, std::string_view what);

/// Replaces `path` in one step.
void write_file(const Path& path, std::string_view bytes);

/// Creates the folder if need be, and proves that a file can be written in it.
void require_writable_folder(const Path& folder, std::string_view what);

/// Refuses an output file that exists, unless `force`, or whose folder cannot be written. Call it before the work.
void require_new_file(const Path& path, bool force);

/// Flushes a file, or a folder's entries, to the disk.
void sync_to_disk(const Path& path);

/// The name under which `path` is written until it is whole.
Path partial_path(const Path& path);

/// A file or folder that appears under its name only once it is whole. When several ranks write it, one holds this.
class PendingFile {
 public:
  /// Removes what a killed job may have left at partial_path(destination).
  explicit PendingFile(Path destination);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  const Path& path() const { return partial_; }
  /// Syncs it, and renames it into place.
  void commit();

 private:
  Path destination_;
  Path partial_;
};

/// Removes every uncommitted PendingFile, for a process that is about to end without unwinding.
void discard_pending_files();

}  // namespace throng
