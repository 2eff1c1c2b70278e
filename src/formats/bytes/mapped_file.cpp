#include "formats/bytes/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/error.hpp"

namespace throng {

MappedFile::MappedFile(const Path& path, std::string_view what) : path_(path) {
  const auto unreadable = [&](std::string_view cause) {
    return InputError("cannot read {} {}: {}. Check the path.", what, path.string(), cause);
  };
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) throw unreadable(error.message());
  if (!is_regular_file(status)) throw unreadable(is_directory(status) ? "it is a folder" : "it is no plain file");
  size_ = std::filesystem::file_size(path);
  if (size_ == 0) return;

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw unreadable(std::strerror(errno));
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  close(descriptor);
  if (address == MAP_FAILED) throw unreadable(std::strerror(cause));
  data_.reset(static_cast<char*>(address), [size = size_](char* data) { munmap(data, size); });
}

void MappedFile::release_pages() const {
  if (data_) madvise(data_.get(), size_, MADV_DONTNEED);
}

}  // namespace throng
