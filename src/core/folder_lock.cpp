#include "core/folder_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>
#include <utility>

#include "core/activity.hpp"
#include "core/error.hpp"
#include "core/host.hpp"
#include "core/log.hpp"
#include "core/timer.hpp"

namespace throng {
namespace {

constexpr std::string_view kPrefix = "lock.";
constexpr auto kLookEvery = std::chrono::milliseconds(50);

Path lock_path(const Path& folder, int64_t number) { return folder / fmt::format("{}{}", kPrefix, number); }

std::set<int64_t> lock_numbers(const Path& folder) {
  std::set<int64_t> numbers;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    int64_t number = 0;
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), number);
    if (number > 0 && entry.path().filename() == lock_path({}, number)) numbers.insert(number);
  }
  return numbers;
}

int64_t highest_lock(const Path& folder) {
  const std::set<int64_t> numbers = lock_numbers(folder);
  return numbers.empty() ? 0 : *numbers.rbegin();
}

std::string first_line(const Path& path) {
  std::string line;
  std::ifstream file(path);
  std::getline(file, line);
  return line;
}

/// When the process started, which tells it from a later one with its id. Empty if it is gone, or a zombie.
std::string start_of_process(int64_t pid) {
  const std::string status = first_line(fmt::format("/proc/{}/stat", pid));
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string field;
  if (!(fields >> field) || field == "Z") return {};
  for (int skipped = 0; skipped < 19; ++skipped) fields >> field;
  return field;
}

/// Equal for two processes only if each can look the other up: one boot, one namespace of process ids, one user.
std::string process_space() {
  std::error_code ignored;
  return fmt::format("{}/{}/{}", first_line("/proc/sys/kernel/random/boot_id"),
                     std::filesystem::read_symlink("/proc/self/ns/pid", ignored).string(), getuid());
}

/// The process that holds a lock, as the lock file records it.
struct Owner {
  std::string host = "?";
  int64_t pid = 0;
  std::string job = "-";
  std::string space;          ///< its process_space()
  std::string started;        ///< its start_of_process()
  uint64_t folder_inode = 0;  ///< tells the locked folder from a copy of it, which is free

  static Owner here(const Path& folder) {
    struct stat status{};
    stat(folder.c_str(), &status);
    const char* job = std::getenv("SLURM_JOB_ID");
    return {
        host_name(),  getpid(), job != nullptr && *job != '\0' ? job : "-", process_space(), start_of_process(getpid()),
        status.st_ino};
  }

  static Owner parse(const std::string& line) {
    Owner owner;
    std::istringstream(line) >> owner.host >> owner.pid >> owner.job >> owner.space >> owner.started >>
        owner.folder_inode;
    return owner;
  }

  std::string line() const { return fmt::format("{} {} {} {} {} {}", host, pid, job, space, started, folder_inode); }

  std::string describe() const {
    return fmt::format("process {} on {}{}", pid, host, job == "-" ? "" : ", Slurm job " + job);
  }
};

/// Returns once lock `number` is gone or its holder is dead. Throws if the holder proves to be alive.
void outwait_holder(const Path& folder, int64_t number, const LockTimes& times, const LockedFolder& words) {
  const Owner me = Owner::here(folder);
  const std::string first = first_line(lock_path(folder, number));
  bool told = false;
  for (const Stopwatch waiting; highest_lock(folder) == number; std::this_thread::sleep_for(kLookEvery)) {
    beat();
    const std::string line = first_line(lock_path(folder, number));
    const Owner holder = Owner::parse(line);
    const bool visible = holder.space == me.space;
    if (visible && start_of_process(holder.pid) != holder.started) return;
    if (waiting.seconds() < times.grace_s) continue;
    if (line != first || (visible && holder.folder_inode == me.folder_inode)) {
      throw InputError(
          "{} is in use by another job ({}), which holds its lock. Wait for that job, end it, or choose another {}.",
          words.name, holder.describe(), words.setting);
    }
    if (waiting.seconds() > times.lease_s) return;
    if (!std::exchange(told, true)) {
      log_info("{} was locked by {}. Taking it over if that stays silent for {:.0f} s.", folder.string(),
               holder.describe(), times.lease_s);
    }
  }
}

}  // namespace

FolderLock::FolderLock(Path folder, const LockTimes& times, LockedFolder words)
    : folder_(std::move(folder)), words_(std::move(words)), owner_(Owner::here(folder_).line()) {
  if (words_.name.empty()) words_.name = "the run folder " + folder_.string();
  for (;;) {
    const int64_t held = highest_lock(folder_);
    if (held > 0) outwait_holder(folder_, held, times, words_);
    if (highest_lock(folder_) == held && try_to_take(held + 1)) break;
  }
  std::error_code ignored;
  for (const int64_t number : lock_numbers(folder_)) {
    if (number < number_) std::filesystem::remove(lock_path(folder_, number), ignored);
  }
  renewing_.emplace(times.renew_s, [this] {
    if (!renew()) require_held();
  });
}

FolderLock::~FolderLock() {
  renewing_.reset();
  std::error_code ignored;
  const Path mine = lock_path(folder_, number_);
  if (first_line(mine).starts_with(owner_)) std::filesystem::remove(mine, ignored);
}

bool FolderLock::is_lock_file(const Path& path) { return path.filename().string().starts_with(kPrefix); }

bool FolderLock::try_to_take(int64_t number) {
  const Path path = lock_path(folder_, number);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0 && errno == EEXIST) return false;
  const bool written = descriptor >= 0 && write(descriptor, owner_.data(), owner_.size()) == std::ssize(owner_);
  const int error = errno;
  if (descriptor >= 0) close(descriptor);
  if (!written) {
    unlink(path.c_str());
    throw InputError("cannot write {}: {}. Check the folder's permissions and space.", path.string(),
                     std::strerror(error));
  }
  number_ = number;
  return true;
}

bool FolderLock::renew() {
  // Writing in place works on a full disk. The file is never created here: a lock that was taken away must stay lost.
  std::fstream file(lock_path(folder_, number_));
  std::string line;
  if (!std::getline(file, line) || !line.starts_with(owner_)) return false;
  file.clear();
  file.seekp(std::ssize(owner_)) << ' ' << ++renewals_ << '\n';
  return true;
}

void FolderLock::require_held() const {
  // Only another job's lock proves the loss. A file system that fails for a moment must not end the run.
  const int64_t highest = highest_lock(folder_);
  const std::string line = first_line(lock_path(folder_, highest));
  if (highest == 0 || line.empty() || (highest == number_ && line.starts_with(owner_))) return;
  throw Error("another job ({}) has taken over {}, so this one ends without writing to it.",
              Owner::parse(line).describe(), words_.name);
}

}  // namespace throng
