// A file as memory, of which only the pages that are touched get read.
#pragma once

#include <memory>
#include <string_view>

#include "core/files.hpp"

namespace throng {

/// Copies share the mapping.
class MappedFile {
 public:
  /// `what` says in the error what the file was meant to be, as in "the weights".
  MappedFile(const Path& path, std::string_view what);

  const Path& path() const { return path_; }
  std::string_view bytes() const { return {data_.get(), size_}; }
  /// Takes the pages read so far out of this process's resident memory. They stay readable.
  void release_pages() const;

 private:
  Path path_;
  std::shared_ptr<char> data_;
  size_t size_ = 0;
};

}  // namespace throng
