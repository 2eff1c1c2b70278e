// Bytes that are read once, in order: from a file or from a command.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "core/files.hpp"
#include "core/ticker.hpp"

struct gzFile_s;

namespace throng {

/// Inflates gzip on the way, which libarchive would do without looking at the checksum or noticing a lost end.
/// Errors are InputErrors that give only the reason: the caller adds the source's name.
class ByteStream {
 public:
  struct Command {
    std::string line;  ///< for /bin/sh
    /// If set, another thread polls this. Once it returns true, a read() that waits for the command throws.
    std::function<bool()> is_abandoned;
  };

  explicit ByteStream(const Path& path);
  explicit ByteStream(const Command& command);
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  ~ByteStream();

  /// Returns how many bytes it read, which is 0 at the end.
  size_t read(std::span<char> to);
  /// How far into the file it has read.
  int64_t offset() const;
  /// Reads what is left. Throws if that is damaged, or the command failed.
  void finish();

 private:
  void adopt(int descriptor);
  void interrupt_when(std::function<bool()> is_abandoned);

  gzFile_s* file_ = nullptr;
  pid_t child_ = 0;
  std::atomic<bool> is_reading_ = false;
  std::optional<Ticker> interrupter_;
};

}  // namespace throng
