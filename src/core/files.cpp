#include "core/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>

#include "core/error.hpp"
#include "core/units.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

std::mutex temporaries_mutex;
std::set<Path> temporaries;

std::string variable(const std::string& name, std::string_view what) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') {
    throw InputError("{} uses ${{{}}}, which is not set. Export it, or write the path out.", what, name);
  }
  return value;
}

void remove_quietly(const Path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

}  // namespace

std::string expand_path(std::string_view text, std::string_view what) {
  std::string path;
  if (text == "~" || text.starts_with("~/")) {
    path = variable("HOME", what);
    text.remove_prefix(1);
  }
  for (size_t open = text.find("${"); open != std::string_view::npos; open = text.find("${")) {
    const size_t close = text.find('}', open);
    if (close == std::string_view::npos) {
      throw InputError("{} opens \"${{\" and never closes it. Add the \"}}\".", what);
    }
    path += text.substr(0, open);
    path += variable(std::string(text.substr(open + 2, close - open - 2)), what);
    text.remove_prefix(close + 1);
  }
  return path += text;
}

std::string real_path(const Path& path) {
  return path.empty() ? "" : (fs::weakly_canonical(fs::absolute(path)) / "").string();
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : Path("."); }

std::string read_file(const Path& path, std::string_view what, int64_t most_bytes) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw InputError("{} {} is a folder. Name a file.", what, path.string());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read {} {}: {}. Check the path.", what, path.string(), std::strerror(errno));
  std::string bytes;
  for (std::array<char, 1 << 14> chunk{}; file.read(chunk.data(), chunk.size()).gcount() > 0;) {
    bytes.append(chunk.data(), file.gcount());
    if (std::ssize(bytes) <= most_bytes) continue;
    throw InputError("{} {} is longer than the limit of {}. Check that it is the right file.", what, path.string(),
                     format_bytes(most_bytes));
  }
  if (file.bad()) throw FileError(fmt::format("cannot read {} {}", what, path.string()), errno);
  return bytes;
}

void write_file(const Path& path, std::string_view bytes) {
  PendingFile pending_file(path);
  std::ofstream file(pending_file.path(), std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  file.close();
  if (!file) throw FileError("cannot write " + path.string(), errno);
  pending_file.commit();
}

void require_writable_folder(const Path& folder, std::string_view what) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error) {
    std::string probe = (folder / ".probe-XXXXXX").string();
    const int descriptor = mkstemp(probe.data());
    if (descriptor < 0 || write(descriptor, "x", 1) != 1) error.assign(errno, std::generic_category());
    if (descriptor >= 0) {
      close(descriptor);
      unlink(probe.c_str());
    }
  }
  if (error) {
    throw InputError("{} {} cannot be written: {}. Choose another folder, or mend its permissions or space.", what,
                     folder.string(), error.message());
  }
}

void require_space(const Path& path, int64_t bytes) {
  std::error_code unknown;
  const fs::space_info space = fs::space(folder_of(path), unknown);
  if (unknown || space.capacity == 0 || space.free >= static_cast<uintmax_t>(bytes)) return;
  throw FileError(fmt::format("cannot write {} ({}, with {} free)", path.string(), format_bytes(bytes),
                              format_bytes(static_cast<int64_t>(space.free))),
                  ENOSPC);
}

void sync_to_disk(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  const int error = descriptor < 0 || (fsync(descriptor) != 0 && errno != EINVAL) ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  if (error != 0) throw FileError("cannot sync " + path.string(), error);
}

Path partial_path(const Path& path) { return (path.has_filename() ? path : path.parent_path()).string() + ".partial"; }

Temporary::Temporary(Path path) : path_(std::move(path)) {
  const std::scoped_lock lock(temporaries_mutex);
  temporaries.insert(path_);
}

Temporary::~Temporary() {
  const std::scoped_lock lock(temporaries_mutex);
  if (temporaries.erase(path_) > 0) remove_quietly(path_);
}

void Temporary::keep() {
  const std::scoped_lock lock(temporaries_mutex);
  temporaries.erase(path_);
}

void remove_temporaries() {
  const std::scoped_lock lock(temporaries_mutex);
  for (const Path& path : temporaries) remove_quietly(path);
  temporaries.clear();
}

PendingFile::PendingFile(Path destination)
    : destination_(std::move(destination)), partial_(partial_path(destination_)) {
  if (unlink(path().c_str()) == 0 || errno == ENOENT) return;
  const int cause = errno;
  partial_.keep();  // such as a folder of that name, which is not ours
  throw FileError("cannot write " + path().string(), cause);
}

void PendingFile::commit() {
  sync_to_disk(path());
  partial_.keep();
  move_into_place(path(), destination_);
}

void move_into_place(const Path& whole, const Path& destination) {
  std::error_code error;
  fs::rename(whole, destination, error);
  if (error) {
    throw Error("cannot rename {} to {}: {}. It is whole: move it by hand.", whole.string(), destination.string(),
                error.message());
  }
  sync_to_disk(folder_of(destination));
}

}  // namespace throng
