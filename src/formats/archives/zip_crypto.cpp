#include "formats/archives/zip_crypto.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "formats/archives/archive.hpp"

namespace throng {
namespace {

/// How many members are decrypted together.
constexpr size_t kLanes = 6;
/// A zip of large pictures is not searched to its end for small ones.
constexpr size_t kMostEntriesAhead = 4 * kLanes;
/// The cipher starts each member with this many bytes, of which the last checks the password.
constexpr size_t kPreambleBytes = 12;
/// With a wrong password, a very short member can have the right CRC by chance.
constexpr uint32_t kLeastBytes = 16;
constexpr uint32_t kMostBytes = kMiB;

/// The state of the cipher that PKWARE's APPNOTE.TXT calls "traditional encryption".
struct Keys {
  uint32_t first = 0x12345678;
  uint32_t second = 0x23456789;
  uint32_t third = 0x34567890;

  uint8_t next_mask() const {
    const uint32_t bits = third | 2;
    return static_cast<uint8_t>((bits * (bits ^ 1)) >> 8);
  }

  void absorb(uint8_t plain, const z_crc_t* crc_table) {
    first = crc_table[(first ^ plain) & 0xFF] ^ (first >> 8);
    second = (second + (first & 0xFF)) * 134775813 + 1;
    third = crc_table[(third ^ (second >> 24)) & 0xFF] ^ (third >> 8);
  }
};

/// Decrypts kLanes rows of `length` bytes in place.
void decrypt_lanes(std::string_view password, char* lanes, size_t length) {
  const z_crc_t* crc_table = get_crc_table();
  Keys start;
  for (const char letter : password) start.absorb(letter, crc_table);
  std::array<Keys, kLanes> keys;
  keys.fill(start);
  for (size_t i = 0; i < length; ++i) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      char& byte = lanes[lane * length + i];
      const auto plain = static_cast<uint8_t>(byte ^ keys[lane].next_mask());
      keys[lane].absorb(plain, crc_table);
      byte = static_cast<char>(plain);
    }
  }
}

/// Nothing unless all of `deflated` gives exactly `size` bytes.
std::optional<std::string> inflated(std::string_view deflated, uint32_t size) {
  std::string bytes(size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) return std::nullopt;
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(deflated.data()));
  stream.avail_in = deflated.size();
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = size;
  const bool is_whole = inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_in == 0 && stream.avail_out == 0;
  inflateEnd(&stream);
  return is_whole ? std::optional(std::move(bytes)) : std::nullopt;
}

std::optional<std::string> checked_contents(const ZipEntry& entry, std::string_view decrypted) {
  if (static_cast<uint8_t>(decrypted[kPreambleBytes - 1]) != entry.password_check) return std::nullopt;
  decrypted.remove_prefix(kPreambleBytes);
  std::optional<std::string> bytes =
      entry.method == ZipEntry::kDeflated ? inflated(decrypted, entry.size) : std::string(decrypted);
  if (bytes && (bytes->size() != entry.size || zip_crc(*bytes) != entry.crc)) bytes.reset();
  return bytes;
}

bool suits_a_lane(const ZipEntry& entry) {
  return entry.has_zip_crypto && (entry.method == ZipEntry::kStored || entry.method == ZipEntry::kDeflated) &&
         entry.stored_size > kPreambleBytes && entry.size >= kLeastBytes &&
         std::max(entry.size, entry.stored_size) <= kMostBytes;
}

}  // namespace

ZipCryptoReader::ZipCryptoReader(const Path& path, std::string password)
    : directory_(path), password_(std::move(password)) {}

const std::string* ZipCryptoReader::member_at(int64_t offset) {
  while (!ready_.empty() && ready_.front().offset < offset) ready_.pop_front();
  if (ready_.empty()) read_ahead(offset);
  if (ready_.empty() || ready_.front().offset != offset) return nullptr;
  const std::optional<std::string>& bytes = ready_.front().bytes;
  return bytes ? &*bytes : nullptr;
}

void ZipCryptoReader::read_ahead(int64_t first_offset) {
  std::vector<ZipEntry> taken;
  size_t length = 0;
  for (size_t seen = 0; seen < kMostEntriesAhead && taken.size() < kLanes;) {
    const std::optional<ZipEntry> entry = directory_.next();
    if (!entry) break;
    if (entry->offset < first_offset) continue;
    ++seen;
    if (!suits_a_lane(*entry)) continue;
    taken.push_back(*entry);
    length = std::max<size_t>(length, entry->stored_size);
  }
  // What lies behind a shorter member is decrypted too, and not used.
  lanes_.resize(kLanes * length);
  for (size_t lane = 0; lane < taken.size(); ++lane) {
    directory_.stored_bytes(taken[lane]).copy(&lanes_[lane * length], length);
  }
  decrypt_lanes(password_, lanes_.data(), length);
  for (size_t lane = 0; lane < taken.size(); ++lane) {
    const ZipEntry& entry = taken[lane];
    const std::string_view decrypted = std::string_view(lanes_).substr(lane * length, entry.stored_size);
    ready_.push_back({entry.offset, checked_contents(entry, decrypted)});
  }
}

}  // namespace throng
