#include "formats/archives/zip_index.hpp"

#include <zlib.h>

#include <algorithm>

#include "formats/bytes/byte_reader.hpp"

namespace throng {
namespace {

/// A 32-bit field with this value has its real one in a Zip64 record.
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

void expect(ByteReader& in, std::string_view signature) {
  if (in.take(signature.size()) != signature) in.fail("its zip directory is inconsistent");
}

/// Moves to the central directory, and returns the number of its entries.
uint64_t find_directory(ByteReader& in, std::string_view archive) {
  constexpr size_t kLongestEnd = 22 + 0xFFFF;
  constexpr size_t kLocatorBytes = 20;
  const size_t tail = archive.size() - std::min(archive.size(), kLongestEnd);
  const size_t found = archive.substr(tail).rfind("PK\5\6");
  if (found == std::string_view::npos) {
    in.seek(archive.size());
    in.fail("it ends before its zip directory");
  }
  const size_t end = tail + found;
  if (end >= kLocatorBytes && archive.substr(end - kLocatorBytes).starts_with("PK\6\7")) {
    in.seek(end - kLocatorBytes + 8);
    in.seek(in.read<uint64_t>());
    expect(in, "PK\6\6");
    in.take(28);
    const auto entries = in.read<uint64_t>();
    in.take(8);
    in.seek(in.read<uint64_t>());
    return entries;
  }
  in.seek(end + 10);
  const auto entries = in.read<uint16_t>();
  in.take(4);
  in.seek(in.read<uint32_t>());
  return entries;
}

/// Replaces those of `fields` that did not fit 32 bits.
void widen_fields(ByteReader extras, std::initializer_list<uint64_t*> fields, const std::string& what) {
  while (extras.rest().size() >= 4) {
    const auto kind = extras.read<uint16_t>();
    ByteReader extra(extras.take(extras.read<uint16_t>()), what);
    for (uint64_t* field : fields) {
      if (kind == 1 && *field == kSeeZip64) *field = extra.read<uint64_t>();
    }
  }
}

std::string_view member_bytes(ByteReader in, uint64_t header_offset, uint64_t size) {
  in.seek(header_offset);
  expect(in, "PK\3\4");
  in.take(22);
  const auto name_bytes = in.read<uint16_t>();
  in.take(name_bytes + in.read<uint16_t>());
  return in.take(size);
}

}  // namespace

std::map<std::string_view, ZipMember> index_zip(std::string_view archive, const std::string& what) {
  ByteReader in(archive, what);
  std::map<std::string_view, ZipMember> members;
  for (uint64_t left = find_directory(in, archive); left > 0; --left) {
    expect(in, "PK\1\2");
    in.take(6);
    const auto method = in.read<uint16_t>();
    in.take(4);
    const auto crc = in.read<uint32_t>();
    uint64_t stored_size = in.read<uint32_t>();
    uint64_t size = in.read<uint32_t>();
    const auto name_bytes = in.read<uint16_t>();
    const auto extra_bytes = in.read<uint16_t>();
    const auto comment_bytes = in.read<uint16_t>();
    in.take(8);
    uint64_t header_offset = in.read<uint32_t>();
    const std::string_view name = in.take(name_bytes);
    widen_fields({in.take(extra_bytes), what}, {&size, &stored_size, &header_offset}, what);
    in.take(comment_bytes);
    members[name] = {member_bytes(in, header_offset, stored_size), crc, method != 0};
  }
  return members;
}

uint32_t zip_crc(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace throng
