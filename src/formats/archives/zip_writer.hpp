// Writes a zip without compression, as PyTorch's files are.
#pragma once

#include <memory>
#include <string>

#include "core/files.hpp"

struct archive;

namespace throng {

class ZipWriter {
 public:
  explicit ZipWriter(const Path& path);
  /// Appends the zip to `memory`.
  explicit ZipWriter(std::string& memory);

  void add(const std::string& name, std::string_view bytes);
  void close();

 private:
  void choose_format();
  void check(bool succeeded) const;

  std::string destination_;  ///< for messages
  std::shared_ptr<archive> zip_;
};

}  // namespace throng
