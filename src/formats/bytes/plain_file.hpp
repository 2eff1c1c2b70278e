// A file read or written at offsets, with errors that name it.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "core/files.hpp"
#include "formats/images/image.hpp"

namespace throng {

class PlainFile {
 public:
  enum class Mode { kRead, kCreate };

  /// A file that cannot be read is an InputError. A FIFO does not block it.
  explicit PlainFile(Path path, Mode mode = Mode::kRead);
  PlainFile(const PlainFile&) = delete;
  PlainFile& operator=(const PlainFile&) = delete;
  ~PlainFile();

  int64_t size() const { return size_; }
  /// Fills `to`, or throws. Safe on any thread.
  void read(int64_t offset, std::span<std::byte> to) const;
  /// Fewer than `count` bytes where the file ends sooner.
  std::string read(int64_t offset, int64_t count) const;
  /// A hint that these bytes will not be read again, so that the system can reuse the memory that caches them.
  void forget(int64_t offset, int64_t count) const;
  void append(Bytes bytes);
  /// Returns once what was appended is on the disk.
  void sync();
  /// Lets other hosts see what was appended. Unlike the destructor, throws if the disk turns out to be full.
  void close();

 private:
  Path path_;
  int descriptor_;
  int64_t size_ = 0;
};

/// A number that changes when a file is written, replaced or given other permissions. 0 if there is no such file.
uint64_t file_stamp(const Path& path);

/// Reads a file that is meant to be an image. Like decode_image(), throws an InputError that names no file.
std::string read_image_file(const Path& path);

/// `root` / `name`, or if only that exists, the same with forward slashes or in Unicode's NFC or NFD.
Path locate(const Path& root, const std::string& name);

}  // namespace throng
