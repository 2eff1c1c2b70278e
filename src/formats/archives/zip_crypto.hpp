// A faster way to the small members of a zip that ZipCrypto encrypts, as WebFace42M's are.
//
// Each byte of that cipher waits for the byte before, so libarchive takes longer to decrypt a face than to inflate and
// check it. The processor can work on several members in about the time of one.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "formats/archives/zip_directory.hpp"

namespace throng {

/// It gives only members that have the size and the CRC that the zip states. All else is left to libarchive, which can
/// say what is wrong.
class ZipCryptoReader {
 public:
  ZipCryptoReader(const Path& path, std::string password);

  /// The member whose stored bytes begin at `offset` of the file, or null. It lasts until a later one is asked for.
  /// Offsets must not decrease.
  const std::string* member_at(int64_t offset);

 private:
  struct Member {
    int64_t offset = 0;
    std::optional<std::string> bytes;  ///< nothing if it is damaged, or the password is wrong
  };

  void read_ahead(int64_t first_offset);

  ZipDirectory directory_;
  std::string password_;
  std::deque<Member> ready_;
  std::string lanes_;  ///< [lanes, the longest one's stored bytes] the members that are decrypted together
};

}  // namespace throng
