// Reading users' files, and writing ours so that no failure leaves half of one.
#pragma once

#include <cstdint>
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

/// The folder that holds `path`: "." for a bare name.
Path folder_of(const Path& path);

/// A whole file's bytes. `what` says in the error what the file was meant to be, as in "the deck".
/// One that is longer than `most_bytes` is refused without being read to its end.
std::string read_file(const Path& path, std::string_view what, int64_t most_bytes = INT64_MAX);

/// Replaces `path` in one step.
void write_file(const Path& path, std::string_view bytes);

/// Creates the folder if need be, and proves that a file can be written in it.
void require_writable_folder(const Path& folder, std::string_view what);

/// Refuses to write `bytes` at `path` if its disk has less room.
void require_space(const Path& path, int64_t bytes);

/// Flushes a file, or a folder's entries, to the disk.
void sync_to_disk(const Path& path);

/// The name under which `path` is written until it is whole.
Path partial_path(const Path& path);

/// A file or folder of our own making, which is removed when this is destroyed or the job fails.
class Temporary {
 public:
  explicit Temporary(Path path);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  const Path& path() const { return path_; }
  /// From now on it is left alone.
  void keep();

 private:
  Path path_;
};

/// Removes every Temporary, for a process that is about to end without unwinding.
void remove_temporaries();

/// A file that appears under its name only once it is whole, in a folder that this job has locked. When several ranks
/// write it, one holds this. A file that a user names is an OutputFile instead.
class PendingFile {
 public:
  /// Removes the file that a killed job may have left at partial_path(destination).
  explicit PendingFile(Path destination);

  const Path& path() const { return partial_.path(); }
  void commit();

 private:
  Path destination_;
  Temporary partial_;
};

/// Renames a file that is whole on the disk. If that fails, the error says where the file is.
void move_into_place(const Path& whole, const Path& destination);

}  // namespace throng
