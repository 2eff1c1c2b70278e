#include "io/output_file.hpp"

#include <utility>

#include "core/error.hpp"
#include "io/checkpoint_file.hpp"
#include "io/own_files.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

/// A file that cannot be opened is judged by its name, since it may be whole and merely unreadable.
bool is_checkpoint_or_data(const Path& path) {
  const bool is_named_so = checkpoint_step(path) >= 0 || is_named_like_dataset_file(path);
  return !own_format(path).empty() || (is_named_so && !opens_as_hdf5(path));
}

}  // namespace

OutputFile::OutputFile(Path path, OutputRules rules, const Communicator& ranks)
    : path_(std::move(path)), staging_(path_.string() + ".throng-partial"), rules_(std::move(rules)), ranks_(ranks) {
  ranks.agree_on_root([this] {
    refuse_loss();
    lock();
    refuse_loss();  // the lock's last holder may have written the file meanwhile
  });
  ranks.agree([this] {
    if (std::error_code ignored; !fs::is_directory(staging_, ignored)) {
      throw InputError("{} is not seen by every rank. Write to a shared file system.", path_.string());
    }
  });
}

void OutputFile::refuse_loss() const {
  std::error_code ignored;
  const std::string name = path_.string();
  if (checkpoint_step(path_) >= 0 && !list_checkpoints(folder_of(path_)).empty()) {
    throw InputError("{} is a checkpoint's name in a run folder, which would be lost or misread. Choose another name.",
                     name);
  }
  if (!fs::exists(path_, ignored)) return;
  if (fs::is_directory(path_, ignored)) throw InputError("{} is a folder. Name a file to write.", name);
  if (!fs::is_regular_file(path_, ignored)) throw InputError("{} is no plain file. Choose another name.", name);
  for (const Path& input : rules_.inputs) {
    if (fs::equivalent(input, path_, ignored)) throw InputError("{} is one of the inputs. Choose another name.", name);
  }
  if (is_checkpoint_or_data(path_)) {
    throw InputError("{} is a checkpoint or a part of a data set, which would be lost. Choose another name.", name);
  }
  if (!rules_.force) throw InputError("{} exists. Choose another name, or pass --force to replace it.", name);
}

void OutputFile::lock() {
  require_writable_folder(folder_of(path_), "the output folder");
  std::error_code error;
  fs::create_directory(staging_, error);
  if (error) throw FileError("cannot create " + staging_.string(), error.value());
  try {
    lock_.emplace(staging_, LockTimes{}, LockedFolder{"the output " + path_.string(), "name"});
  } catch (const InputError&) {
    if (fs::exists(staging_, error)) throw;
    return lock();  // the job that held the lock has ended meanwhile, and taken the folder away
  }
  temporary_.emplace(staging_);
  fs::remove(staged(), error);  // what a killed job has left
}

void OutputFile::commit() {
  ranks_.barrier();
  ranks_.agree_on_root([this] {
    sync_to_disk(staged());
    temporary_->keep();  // so that hours of work survive a refusal
    lock_->require_held();
    try {
      refuse_loss();
    } catch (const InputError& refusal) {
      throw InputError("{} The result is whole, at {}.", refusal.what(), staged().string());
    }
    move_into_place(staged(), path_);
    lock_.reset();
    std::error_code ignored;
    fs::remove(staging_, ignored);  // fails if another job has just taken the lock, and then rightly stays
  });
}

}  // namespace throng
