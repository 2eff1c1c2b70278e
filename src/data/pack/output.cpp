#include "data/pack/output.hpp"

#include <vector>

#include "core/error.hpp"
#include "formats/archives/names.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

/// The staging folder's name inside an output folder that exists already. That one may be a mount point.
constexpr std::string_view kInnerName = "dataset.partial";
/// A file of this name in the scratch folder records that the old data set has been removed.
constexpr std::string_view kMovingName = "moving-in";

bool is_dataset_file(const std::string& name) {
  return name == kIndexName || name == kSkippedName || (name.starts_with("shard-") && name.ends_with(".h5"));
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code missing;
  return {fs::directory_iterator(folder, missing), fs::directory_iterator()};
}

bool is_there(const Path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace

OutputFolder::OutputFolder(const Path& folder, bool force, const Communicator& ranks)
    : folder_(folder.has_filename() ? folder : folder.parent_path()), force_(force) {
  ranks.agree_on_root([&] { lock(); });
  staging_ = ranks.broadcast(staging_.string());
  ranks.agree([&] {
    if (!is_there(scratch())) {
      throw InputError("{} is not seen by every rank. Write to a shared file system.", folder_.string());
    }
  });
}

void OutputFolder::lock() {
  if (folder_.empty()) throw InputError("the output folder's name is empty. Name a folder to write.");
  std::error_code ignored;
  if (is_there(folder_) && !fs::is_directory(folder_, ignored)) {
    throw InputError("{} is a file. Name a folder to write.", folder_.string());
  }
  staging_ = partial_path(folder_);
  if (is_there(folder_) && !is_there(scratch())) staging_ = folder_ / kInnerName;
  if (is_there(staging_) && !is_there(scratch())) {
    if (!force_ && !fs::is_empty(staging_, ignored) && !is_there(scratch())) {
      throw InputError("{} is in the way. Remove it, or pass --force.", staging_.string());
    }
    if (!fs::is_directory(fs::symlink_status(staging_, ignored))) fs::remove(staging_);
  }
  require_writable_folder(staging_.has_parent_path() ? staging_.parent_path() : ".", "the output folder");
  fs::create_directories(scratch());
  try {
    lock_.emplace(scratch(), LockTimes{}, LockedFolder{"the output folder " + folder_.string(), "name"});
  } catch (const InputError&) {
    if (is_there(scratch())) throw;
    lock();  // the job that held the lock has ended meanwhile, and taken its staging folder away
  }
}

void OutputFolder::refuse_contents() const {
  for (const Path& entry : entries_of(folder_)) {
    if (force_ || entry == staging_ || is_clutter(entry.filename().string())) continue;
    throw InputError("{} exists and is not empty. Choose another name, or pass --force to {}.", folder_.string(),
                     is_there(folder_ / kIndexName) ? "replace the data set in it" : "write into it");
  }
}

void OutputFolder::clear() const {
  lock_->require_held();
  for (const Path& folder : {staging_, scratch()}) {
    for (const Path& entry : entries_of(folder)) {
      if (entry == scratch() || FolderLock::is_lock_file(entry)) continue;
      // NFS cannot remove files that are still open, so a failure to remove scratch files is ignored.
      std::error_code ignored;
      folder == staging_ ? fs::remove_all(entry) : fs::remove_all(entry, ignored);
    }
  }
}

/// The old index is removed first and the new one moved last, so that a mix of old and new shards never has an index.
void OutputFolder::publish() const {
  if (!is_there(staging_ / kIndexName)) return;
  lock_->require_held();
  fs::create_directories(folder_);
  if (!has_removed_old_data()) {
    fs::remove(folder_ / kIndexName);
    for (const Path& entry : entries_of(folder_)) {
      if (is_dataset_file(entry.filename().string())) fs::remove(entry);
    }
    sync_to_disk(folder_);
    write_file(scratch() / kMovingName, "");
  }
  for (const Path& entry : entries_of(staging_)) {
    if (entry != scratch() && entry.filename() != kIndexName) fs::rename(entry, folder_ / entry.filename());
  }
  sync_to_disk(folder_);
  fs::rename(staging_ / kIndexName, folder_ / kIndexName);
  sync_to_disk(folder_);
}

bool OutputFolder::has_removed_old_data() const { return is_there(scratch() / kMovingName); }

void OutputFolder::publish_plain_files() {
  lock_.reset();
  fs::remove_all(scratch());
  if (!is_inside()) return fs::rename(staging_, folder_);
  for (const Path& entry : entries_of(staging_)) fs::rename(entry, folder_ / entry.filename());
  fs::remove(staging_);
}

void OutputFolder::close() {
  clear();
  lock_.reset();
  // These fail if another job has just taken the lock, and then the folders rightly stay for that job.
  std::error_code ignored;
  fs::remove(scratch(), ignored);
  fs::remove(staging_, ignored);
  // A folder that was made only to hold the progress file is empty now.
  if (!is_inside() && fs::is_directory(fs::symlink_status(folder_, ignored))) fs::remove(folder_, ignored);
}

}  // namespace throng::pack
