#include "formats/bytes/byte_stream.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>

#include "core/error.hpp"

namespace throng {
namespace {

int wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

ByteStream::ByteStream(const Path& path) { adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC)); }

ByteStream::ByteStream(const Command& command) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot make a pipe: {}.", std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  const std::array<const char*, 4> words{"sh", "-c", command.line.c_str(), nullptr};
  const int error = posix_spawn(&child_, "/bin/sh", &actions, nullptr, const_cast<char* const*>(words.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) {
    close(ends[0]);
    throw Error("cannot start /bin/sh: {}.", std::strerror(error));
  }
  adopt(ends[0]);
  if (command.is_abandoned) interrupt_when(command.is_abandoned);
}

/// zlib waits in read(2) until its buffer is full. Only a signal whose handler does not restart calls ends that wait.
void ByteStream::interrupt_when(std::function<bool()> is_abandoned) {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) {};
  sigaction(SIGURG, &action, nullptr);
  interrupter_.emplace(0.2, [this, reader = pthread_self(), is_abandoned = std::move(is_abandoned)] {
    if (is_reading_ && is_abandoned()) pthread_kill(reader, SIGURG);
  });
}

void ByteStream::adopt(int descriptor) {
  if (descriptor < 0) throw InputError("it cannot be read ({})", std::strerror(errno));
  file_ = gzdopen(descriptor, "rb");
  if (file_ == nullptr) throw std::bad_alloc();
  gzbuffer(file_, 1 << 17);
}

ByteStream::~ByteStream() {
  gzclose(file_);
  if (child_ == 0) return;
  kill(child_, SIGKILL);
  wait_for(child_);
}

size_t ByteStream::read(std::span<char> to) {
  is_reading_ = true;
  const int count = gzread(file_, to.data(), to.size());
  is_reading_ = false;
  if (count > 0) return count;
  int code = Z_OK;
  gzerror(file_, &code);
  if (code == Z_ERRNO) throw InputError("it cannot be read ({})", std::strerror(errno));
  if (child_ != 0 && (code == Z_OK || code == Z_BUF_ERROR)) {  // its output has ended
    const int status = wait_for(std::exchange(child_, 0));
    if (status != 0) throw InputError("the command ended with status {}", status);
  }
  if (code != Z_OK) throw InputError("the gzip stream is {}", code == Z_BUF_ERROR ? "truncated" : "damaged");
  return 0;
}

int64_t ByteStream::offset() const { return gzoffset(file_); }

void ByteStream::finish() {
  std::string rest(1 << 16, '\0');
  while (read(rest) > 0) continue;
}

}  // namespace throng
