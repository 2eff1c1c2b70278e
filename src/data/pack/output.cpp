#include "data/pack/output.hpp"

#include <algorithm>
#include <fstream>
#include <ranges>
#include <vector>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "formats/archives/names.hpp"
#include "io/checkpoint_file.hpp"
#include "io/own_files.hpp"
#include "io/shard_index.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

/// The staging folder's name inside an output folder that exists already. That one may be a mount point.
constexpr std::string_view kInnerName = "dataset.partial";
/// A file of this name in the scratch folder records that the old data set has been removed.
constexpr std::string_view kMovingName = "moving-in";

std::vector<Path> entries_of(const Path& folder) {
  std::error_code missing;
  return {fs::directory_iterator(folder, missing), fs::directory_iterator()};
}

bool is_there(const Path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// Whether a list of skipped samples is one that `pack` wrote: it starts with a name, a tab and a reason.
bool is_own_list(const Path& path) {
  std::string line;
  return std::getline(std::ifstream(path), line) && std::ranges::count(line, '\t') == 1;
}

/// The files of the data set in `folder`. One that is too damaged to say whose it is counts if another one does say.
std::vector<Path> old_dataset_files(const Path& folder) {
  std::vector<Path> files;
  bool has_own_file = false;
  for (const Path& entry : entries_of(folder)) {
    if (!is_named_like_dataset_file(entry) || fs::is_directory(entry)) continue;
    const std::string format = own_format(entry);
    has_own_file = has_own_file || !format.empty();
    if (!is_checkpoint(entry) && (!format.empty() || !opens_as_hdf5(entry))) files.push_back(entry);
    beat();
  }
  if (!has_own_file) return {};
  if (is_own_list(folder / kSkippedName)) files.push_back(folder / kSkippedName);
  std::ranges::sort(files);
  return files;
}

void refuse_foreign(const Path& path, const std::vector<Path>& old_files) {
  if (!is_there(path) || std::ranges::binary_search(old_files, path)) return;
  throw InputError("{} is no part of a packed data set, and would be lost. Move it, or choose another folder.",
                   path.string());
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
  if (is_there(staging_) && !is_there(scratch()) && !(fs::is_directory(staging_) && fs::is_empty(staging_))) {
    // Another job makes its scratch folder first and removes it last, so this is someone else's.
    if (!is_there(scratch())) throw InputError("{} is in the way. Move it, or choose another name.", staging_.string());
  }
  require_writable_folder(folder_of(staging_), "the output folder");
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
  const std::vector<Path> old_files = old_dataset_files(folder_);
  for (const Path& entry : entries_of(folder_)) {
    if (is_named_like_dataset_file(entry)) refuse_foreign(entry, old_files);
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
    const std::vector<Path> old_files = old_dataset_files(folder_);
    for (const Path& entry : entries_of(staging_)) {
      if (entry != scratch()) refuse_foreign(folder_ / entry.filename(), old_files);
    }
    fs::remove(folder_ / kIndexName);
    // Backwards, so that skipped.txt goes while a shard still shows whose it is.
    for (const Path& file : std::views::reverse(old_files)) fs::remove(file);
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
