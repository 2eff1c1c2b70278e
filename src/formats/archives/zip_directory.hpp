// Where a zip's members lie in its file, which libarchive does not tell.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "formats/bytes/plain_file.hpp"

namespace throng {

struct ZipEntry {
  static constexpr uint16_t kStored = 0;
  static constexpr uint16_t kDeflated = 8;

  int64_t offset = 0;  ///< of its stored bytes in the file
  uint32_t stored_size = 0;
  uint32_t size = 0;
  uint32_t crc = 0;
  uint16_t method = kStored;
  bool has_zip_crypto = false;
  uint8_t password_check = 0;  ///< what the last byte of ZipCrypto's preamble must decrypt to
};

/// Goes through a zip's directory once, in a fixed amount of memory. It is for shortcuts, so it reports no damage: it
/// ends at the first entry that it cannot follow, and passes over members of 4 GiB or more and those whose own header
/// disagrees with the directory.
class ZipDirectory {
 public:
  explicit ZipDirectory(const Path& path);

  std::optional<ZipEntry> next();
  /// The view lasts until the next call of either function.
  std::string_view stored_bytes(const ZipEntry& entry) { return members_.view(file_, entry.offset, entry.stored_size); }

 private:
  /// Serves small reads that lie near each other from one large read.
  class Window {
   public:
    /// Throws an InputError if the file ends sooner.
    std::string_view view(const PlainFile& file, uint64_t offset, uint64_t count);

   private:
    uint64_t begin_ = 0;
    std::string bytes_;
  };

  uint64_t find_first_entry() const;
  std::optional<ZipEntry> take_entry();

  PlainFile file_;
  Window entries_;
  Window members_;
  std::optional<uint64_t> next_entry_;  ///< its offset, once the directory has been found
  bool has_ended_ = false;
};

}  // namespace throng
