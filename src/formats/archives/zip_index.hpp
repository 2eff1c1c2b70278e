// Where a zip file's members lie, which libarchive does not tell. A tensor is read in place from there.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace throng {

struct ZipMember {
  std::string_view bytes;  ///< a part of the archive's
  uint32_t crc = 0;
  bool compressed = false;
};

/// The members by name, from the central directory; Zip64 too. Throws an InputError that names the archive as `what`.
std::map<std::string_view, ZipMember> index_zip(std::string_view archive, const std::string& what);

uint32_t zip_crc(std::string_view bytes);

}  // namespace throng
