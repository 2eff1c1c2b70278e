#include "core/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>

#include "core/error.hpp"

namespace throng {
namespace {

namespace fs = std::filesystem;

std::mutex pending_mutex;
std::set<Path> pending;

std::string variable(const std::string& name, std::string_view what) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') {
    throw InputError("{} uses ${{{}}}, which is not set. Export it, or write the path out.", what, name);
  }
  return value;
}

Path folder_of(const Path& path) { return path.has_parent_path() ? path.parent_path() : Path("."); }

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
    if (close == std::string_view::npos)
      throw InputError("{} opens \"${{\" and never closes it. Add the \"}}\".", what);
    path += text.substr(0, open);
    path += variable(std::string(text.substr(open + 2, close - open - 2)), what);
    text.remove_prefix(close + 1);
  }
  return path += text;
}

std::string real_path(const Path& path) {
  return path.empty() ? "" : (fs::weakly_canonical(fs::absolute(path)) / "").string();
}

std::string read_file(const Path& path, std::string_view what) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw InputError("{} {} is a folder. Name a file.", what, path.string());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read {} {}: {}. Check the path.", what, path.string(), std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

void write_file(const Path& path, std::string_view bytes) {
  PendingFile pending_file(path);
  std::ofstream file(pending_file.path(), std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  file.close();
  if (!file) {
    throw Error("cannot write {}: {}. Check the space and the permissions.", path.string(), std::strerror(errno));
  }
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

void require_new_file(const Path& path, bool force) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw InputError("{} is a folder. Name a file to write.", path.string());
  if (!force && fs::exists(path, ignored)) {
    throw InputError("{} exists. Choose another name, or pass --force to replace it.", path.string());
  }
  require_writable_folder(folder_of(path), "the output folder");
}

void sync_to_disk(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  const int error = descriptor < 0 || (fsync(descriptor) != 0 && errno != EINVAL) ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  if (error != 0) throw Error("cannot sync {}: {}. Check the disk's space.", path.string(), std::strerror(error));
}

Path partial_path(const Path& path) { return (path.has_filename() ? path : path.parent_path()).string() + ".partial"; }

PendingFile::PendingFile(Path destination)
    : destination_(std::move(destination)), partial_(partial_path(destination_)) {
  remove_quietly(partial_);
  const std::scoped_lock lock(pending_mutex);
  pending.insert(partial_);
}

PendingFile::~PendingFile() {
  const std::scoped_lock lock(pending_mutex);
  if (pending.erase(partial_) > 0) remove_quietly(partial_);
}

void PendingFile::commit() {
  sync_to_disk(partial_);
  {
    const std::scoped_lock lock(pending_mutex);
    pending.erase(partial_);
  }
  std::error_code error;
  fs::rename(partial_, destination_, error);
  if (error) {
    throw Error("cannot rename {} to {}: {}. It is whole: move it by hand.", partial_.string(), destination_.string(),
                error.message());
  }
  sync_to_disk(folder_of(partial_));
}

void discard_pending_files() {
  const std::scoped_lock lock(pending_mutex);
  for (const Path& path : pending) remove_quietly(path);
  pending.clear();
}

}  // namespace throng
