// A library for LD_PRELOAD that logs what a process tries to do to the files under $SPY_FOLDER, whether or not it
// succeeds. Each line of $SPY_LOG is "RANK<tab>EVENT<tab>PATH". The events are `open` (to read), `write` (to write or
// create), and `superblock`: a read at the start of a file, where HDF5's metadata begins.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

namespace {

void note(const char* event, std::string_view path) {
  const char* folder = std::getenv("SPY_FOLDER");
  const char* log = std::getenv("SPY_LOG");
  if (folder == nullptr || log == nullptr || !path.starts_with(folder)) return;
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  const std::string line = std::string(rank != nullptr ? rank : "0") + '\t' + event + '\t' + std::string(path) + '\n';
  const auto descriptor = static_cast<int>(syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND | O_CREAT, 0666));
  if (descriptor < 0 || write(descriptor, line.data(), line.size()) < 0) std::abort();
  close(descriptor);
}

/// Calls the function that this library hides.
template <class Result, class... Arguments>
Result call_hidden(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

int spy_on_open(const char* path, int flags, mode_t mode) {
  note((flags & (O_WRONLY | O_RDWR | O_CREAT)) != 0 ? "write" : "open", path);
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags, mode));
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

ssize_t spy_on_read(int descriptor, void* to, size_t bytes, off_t offset) {
  std::error_code ignored;
  if (offset == 0) {
    note("superblock", std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored).string());
  }
  return syscall(SYS_pread64, descriptor, to, bytes, offset);
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return spy_on_open(path, flags, mode);
}

int open64(const char* path, int flags, ...) __attribute__((alias("open")));

/// What open() becomes under _FORTIFY_SOURCE.
// NOLINTNEXTLINE(clang-diagnostic-reserved-identifier)
int __open_2(const char* path, int flags) { return spy_on_open(path, flags, 0); }

FILE* fopen(const char* path, const char* mode) {
  note(std::string_view(mode).find_first_of("wa+") != std::string_view::npos ? "write" : "open", path);
  return call_hidden<FILE*>("fopen", path, mode);
}

FILE* fopen64(const char* path, const char* mode) __attribute__((alias("fopen")));

int mkstemp(char* pattern) {
  note("write", pattern);
  return call_hidden<int>("mkstemp", pattern);
}

ssize_t pread(int descriptor, void* to, size_t bytes, off_t offset) {
  return spy_on_read(descriptor, to, bytes, offset);
}

ssize_t pread64(int descriptor, void* to, size_t bytes, off64_t offset) __attribute__((alias("pread")));
}
