#include "data/pack/output.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "comm/gather.hpp"
#include "core/error.hpp"
#include "formats/names.hpp"

namespace throng::pack {
namespace {

namespace fs = std::filesystem;

/// Of the staging folder inside an output folder that exists already.
constexpr std::string_view kInnerName = "dataset";
constexpr std::string_view kLockName = "scratch/lock";

bool is_ours(const std::string& name) {
  return name == kIndexName || name == kSkippedName || (name.starts_with("shard-") && name.ends_with(".h5"));
}

std::vector<Path> entries_of(const Path& folder) { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

void refuse_contents(const Path& folder, const Path& staging, bool force) {
  std::error_code ignored;
  if (!fs::is_directory(folder, ignored)) throw InputError("{} is a file. Name a folder to write.", folder.string());
  for (const Path& entry : entries_of(folder)) {
    const std::string name = entry.filename().string();
    if (force || entry == staging || is_clutter(name)) continue;
    throw InputError("{} exists and is not empty. Choose another name, or pass --force to {}.", folder.string(),
                     fs::exists(folder / kIndexName, ignored) ? "replace the data set in it" : "write into it");
  }
}

/// Whether a live process holds the lock. A file system without locks says no.
bool is_locked(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool held = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return held;
}

struct BlockRecord {
  int64_t shard_number;
  int64_t shard_digest;
  int64_t images;
  int64_t bytes;
};

DatasetInfo describe(std::vector<BlockRecord> blocks) {
  std::ranges::stable_sort(blocks, {}, &BlockRecord::shard_number);
  DatasetInfo info;
  BlockTable& table = info.blocks;
  for (const BlockRecord& block : blocks) {
    if (info.shard_numbers.empty() || info.shard_numbers.back() != block.shard_number) {
      info.shard_numbers.push_back(block.shard_number);
      info.shard_digests.push_back(block.shard_digest);
      table.first_block.push_back(table.first_block.back());
    }
    ++table.first_block.back();
    table.first_image.push_back(table.first_image.back() + block.images);
    table.first_byte.push_back(table.first_byte.back() + block.bytes);
  }
  info.images = table.first_image.back();
  return info;
}

}  // namespace

OutputFolder::OutputFolder(const Path& folder, bool force, const Communicator& ranks)
    : ranks_(ranks), folder_(folder.has_filename() ? folder : folder.parent_path()) {
  ranks.agree_on_root([&] { prepare(force); });
  staging_ = ranks.broadcast(staging_.string());
  ranks.agree([&] {
    if (std::error_code ignored; !fs::is_directory(scratch(), ignored)) {
      throw InputError("{} is not seen by every rank. Write to a shared file system.", folder_.string());
    }
  });
}

OutputFolder::~OutputFolder() {
  if (lock_ >= 0) close(lock_);
}

void OutputFolder::prepare(bool force) {
  if (folder_.empty()) throw InputError("the output folder's name is empty. Name a folder to write.");
  std::error_code ignored;
  inside_ = fs::exists(fs::symlink_status(folder_, ignored));
  const Path destination = inside_ ? folder_ / kInnerName : folder_;
  staging_ = partial_path(destination);
  if (is_locked(staging_ / kLockName)) {
    throw InputError("another job is writing {}. Wait for it, or choose another name.", folder_.string());
  }
  if (inside_) refuse_contents(folder_, staging_, force);
  if (fs::exists(staging_, ignored) && !force && !fs::is_empty(staging_, ignored) && !fs::exists(scratch(), ignored)) {
    throw InputError("{} is in the way. Remove it, or pass --force.", staging_.string());
  }
  require_writable_folder(staging_.has_parent_path() ? staging_.parent_path() : ".", "the output folder");
  pending_.emplace(destination);
  fs::create_directories(scratch());
  lock_ = open((staging_ / kLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock_ >= 0) flock(lock_, LOCK_EX | LOCK_NB);
}

/// The old index goes first and the new one comes last, so that no moment shows a mixture as whole.
void OutputFolder::move_in() const {
  fs::remove(folder_ / kIndexName);
  for (const Path& entry : entries_of(folder_)) {
    if (is_ours(entry.filename().string())) fs::remove(entry);
  }
  for (const Path& entry : entries_of(staging_)) {
    if (entry.filename() != kIndexName) fs::rename(entry, folder_ / entry.filename());
  }
  sync_to_disk(folder_);
  if (fs::exists(staging_ / kIndexName)) fs::rename(staging_ / kIndexName, folder_ / kIndexName);
  sync_to_disk(folder_);
}

void OutputFolder::commit() {
  ranks_.barrier();
  ranks_.agree_on_root([&] {
    close(std::exchange(lock_, -1));
    std::error_code ignored;  // NFS keeps the files that are still open, and a little scratch harms nothing
    fs::remove_all(scratch(), ignored);
    if (inside_) {
      move_in();
    } else {
      pending_->commit();
    }
    pending_.reset();
  });
}

std::vector<DatasetInfo> write_datasets(Spool& spool, const std::vector<Destination>& destinations,
                                        const std::vector<Output>& outputs, int64_t most_pixels,
                                        const Communicator& ranks) {
  spool.assign(destinations, static_cast<int>(outputs.size()));
  // Large blocks read fast, and small ones let a small data set fill a small window with variety.
  const int64_t block_bytes = std::clamp(spool.total_bytes() / 512, 16 * kKiB, kMaxBlockBytes);
  std::vector<std::vector<BlockRecord>> blocks(outputs.size());
  ranks.agree([&] {
    spool.collect([&](int64_t number, int output, std::span<const SampleToStore> samples) {
      const ShardSummary shard =
          write_shard(shard_path(outputs[output].folder.staging(), number), samples, block_bytes);
      for (size_t block = 0; block < shard.block_images.size(); ++block) {
        blocks[output].push_back({number, shard.digest, shard.block_images[block], shard.block_bytes[block]});
      }
    });
  });

  std::vector<DatasetInfo> written;
  for (size_t output = 0; output < outputs.size(); ++output) {
    DatasetInfo& info = written.emplace_back(describe(gather_rows(ranks, blocks[output])));
    info.folder = outputs[output].folder.folder();
    info.classes = outputs[output].class_names.size();
    info.most_pixels = most_pixels;
    ranks.agree_on_root([&] { write_index(outputs[output].folder.staging(), info, outputs[output].class_names); });
    info.fingerprint = ranks.broadcast(info.fingerprint);
  }
  // The first goes last: whoever waits for it finds the others whole.
  for (size_t output = outputs.size(); output-- > 0;) outputs[output].folder.commit();
  return written;
}

}  // namespace throng::pack
