#include "formats/bytes/plain_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/text.hpp"
#include "formats/archives/names.hpp"

namespace throng {
namespace {

/// Keeps the reason apart from the path, for a caller that names the file in its own way.
class Unreadable : public InputError {
 public:
  Unreadable(const Path& path, const char* why)
      : InputError("cannot read {}: {}. Check the path and the permissions.", path.string(), why), reason(why) {}
  const char* reason;
};

[[noreturn]] void fail_to_write(const Path& path) {
  const int cause = errno;
  throw FileError("cannot write " + path.string(), cause);
}

}  // namespace

PlainFile::PlainFile(Path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(open(path_.c_str(),
                       O_CLOEXEC | (mode == Mode::kRead ? O_RDONLY | O_NONBLOCK : O_RDWR | O_CREAT | O_TRUNC), 0666)) {
  if (descriptor_ < 0 && mode == Mode::kCreate) fail_to_write(path_);
  if (descriptor_ < 0) throw Unreadable(path_, std::strerror(errno));
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    throw Unreadable(path_, "Not a plain file");
  }
  size_ = status.st_size;
}

PlainFile::~PlainFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void PlainFile::read(int64_t offset, std::span<std::byte> to) const {
  for (size_t done = 0; done < to.size();) {
    const ssize_t count = pread(descriptor_, to.data() + done, to.size() - done, offset + static_cast<off_t>(done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) throw Unreadable(path_, count == 0 ? "It ends too soon" : std::strerror(errno));
    done += count;
  }
}

std::string PlainFile::read(int64_t offset, int64_t count) const {
  std::string bytes(std::clamp<int64_t>(size_ - offset, 0, count), '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

void PlainFile::forget(int64_t offset, int64_t count) const {
  if (count > 0) posix_fadvise(descriptor_, offset, count, POSIX_FADV_DONTNEED);
}

void PlainFile::append(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_);
    bytes = bytes.subspan(count);
    size_ += count;
  }
}

void PlainFile::sync() {
  if (fdatasync(descriptor_) != 0 && errno != EINVAL) fail_to_write(path_);
}

void PlainFile::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_to_write(path_);
}

uint64_t file_stamp(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return 0;
  uint64_t stamp = 0;
  // A copy can be given its original's time of writing, but nobody can set the time of the last change.
  for (const int64_t part :
       {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec}) {
    stamp = split_mix(stamp ^ static_cast<uint64_t>(part));
  }
  return stamp;
}

std::string read_image_file(const Path& path) {
  try {
    const PlainFile file(path);
    if (file.size() > kMaxImageBytes) {
      throw InputError("it is longer than the limit of {}", format_bytes(kMaxImageBytes));
    }
    return file.read(0, file.size());
  } catch (const Unreadable& error) {
    throw InputError("it cannot be read ({})", error.reason);
  }
}

Path locate(const Path& root, const std::string& name) {
  const std::string normal = (name.starts_with('/') ? "/" : "") + normal_name(name);
  if (normal == name && decomposed(name) == name) return root / name;
  for (const std::string& spelling : {name, normal, decomposed(normal)}) {
    std::error_code ignored;
    if (std::filesystem::exists(root / spelling, ignored)) return root / spelling;
  }
  return root / normal;
}

}  // namespace throng
