// The records and their fields are those of PKWARE's APPNOTE.TXT.
#include "formats/archives/zip_directory.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "formats/bytes/byte_reader.hpp"

namespace throng {
namespace {

constexpr uint64_t kWindowBytes = 256 * kKiB;
constexpr uint64_t kEntryBytes = 46;
constexpr uint64_t kMemberHeaderBytes = 30;
constexpr uint64_t kZip64LocatorBytes = 20;
/// A field of this value has its real one in a Zip64 record.
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

constexpr uint16_t kEncrypted = 0x1;
constexpr uint16_t kCrcFollowsTheBytes = 0x8;
constexpr uint16_t kStronglyEncrypted = 0x40;

/// What a directory's entry and the member's own header both hold.
struct SharedFields {
  uint16_t flags;
  uint16_t method;
  uint16_t time;
  uint16_t date;
  uint32_t crc;
  uint32_t stored_size;
  uint32_t size;
  uint16_t name_size;
  uint16_t extra_size;
};
static_assert(sizeof(SharedFields) == 24);

template <class T>
T field_at(std::string_view record, uint64_t offset) {
  ByteReader in(record, "the zip");
  in.seek(offset);
  return in.read<T>();
}

/// For an entry whose sizes fit their own fields, so that the offset comes first.
uint64_t zip64_offset(std::string_view extra_fields) {
  constexpr uint16_t kZip64Tag = 1;
  for (ByteReader in(extra_fields, "the zip");;) {
    const auto tag = in.read<uint16_t>();
    const std::string_view field = in.take(in.read<uint16_t>());
    if (tag == kZip64Tag) return field_at<uint64_t>(field, 0);
  }
}

bool agree(const SharedFields& listed, const SharedFields& own) {
  const bool may_be_blank = (own.flags & kCrcFollowsTheBytes) != 0;
  const auto same = [&](uint32_t SharedFields::* field) {
    return own.*field == listed.*field || (may_be_blank && own.*field == 0);
  };
  return own.flags == listed.flags && own.method == listed.method && same(&SharedFields::crc) &&
         same(&SharedFields::stored_size) && same(&SharedFields::size);
}

}  // namespace

std::string_view ZipDirectory::Window::view(const PlainFile& file, uint64_t offset, uint64_t count) {
  const auto file_bytes = static_cast<uint64_t>(file.size());
  if (offset > file_bytes || count > file_bytes - offset) throw InputError("the archive is truncated");
  if (offset < begin_ || offset + count > begin_ + bytes_.size()) {
    bytes_ = file.read(static_cast<int64_t>(offset), static_cast<int64_t>(std::max(count, kWindowBytes)));
    begin_ = offset;
  }
  return std::string_view(bytes_).substr(offset - begin_, count);
}

ZipDirectory::ZipDirectory(const Path& path) : file_(path) {}

std::optional<ZipEntry> ZipDirectory::next() {
  try {
    while (!has_ended_) {
      if (const std::optional<ZipEntry> entry = take_entry()) return entry;
    }
  } catch (const InputError&) {
    has_ended_ = true;
  }
  return std::nullopt;
}

uint64_t ZipDirectory::find_first_entry() const {
  const int64_t tail_bytes = std::min(file_.size(), 65 * kKiB);
  const std::string tail = file_.read(file_.size() - tail_bytes, tail_bytes);
  const uint64_t end_record = tail.rfind("PK\5\6");
  const auto offset = field_at<uint32_t>(tail, std::min<uint64_t>(end_record, tail.size()) + 16);
  if (offset != kSeeZip64) return offset;
  const auto zip64_end_record = field_at<uint64_t>(tail, end_record - kZip64LocatorBytes + 8);
  return field_at<uint64_t>(Window().view(file_, zip64_end_record, 56), 48);
}

std::optional<ZipEntry> ZipDirectory::take_entry() {
  const uint64_t at = next_entry_ ? *next_entry_ : find_first_entry();
  const std::string_view entry = entries_.view(file_, at, kEntryBytes);
  has_ended_ = !entry.starts_with("PK\1\2");
  const auto listed = field_at<SharedFields>(entry, 8);
  const auto comment_size = field_at<uint16_t>(entry, 32);
  uint64_t header_offset = field_at<uint32_t>(entry, 42);
  const uint64_t extra_offset = at + kEntryBytes + listed.name_size;
  next_entry_ = extra_offset + listed.extra_size + comment_size;
  if (has_ended_ || listed.size == kSeeZip64 || listed.stored_size == kSeeZip64) return std::nullopt;
  if (header_offset == kSeeZip64) header_offset = zip64_offset(entries_.view(file_, extra_offset, listed.extra_size));

  const std::string_view header = members_.view(file_, header_offset, kMemberHeaderBytes);
  const auto own = field_at<SharedFields>(header, 6);
  const auto offset = static_cast<int64_t>(header_offset + kMemberHeaderBytes + own.name_size + own.extra_size);
  if (!header.starts_with("PK\3\4") || !agree(listed, own) || offset + listed.stored_size > file_.size()) {
    return std::nullopt;
  }
  const bool crc_follows = (own.flags & kCrcFollowsTheBytes) != 0;
  return ZipEntry{.offset = offset,
                  .stored_size = listed.stored_size,
                  .size = listed.size,
                  .crc = listed.crc,
                  .method = listed.method,
                  .has_zip_crypto = (own.flags & (kEncrypted | kStronglyEncrypted)) == kEncrypted,
                  .password_check = static_cast<uint8_t>(crc_follows ? own.time >> 8 : listed.crc >> 24)};
}

}  // namespace throng
