#include "formats/archives/zip_crypto.hpp"

#include <fstream>

#include "core/random.hpp"
#include "formats/archives/archive.hpp"
#include "formats/bytes/byte_reader.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

const std::string kPassword = "s\xC3\xA9same";

/// The cipher in its plain form: one member, a byte at a time.
std::string encrypted(const std::string& plain) {
  const auto crc_step = [](uint32_t crc, uint8_t byte) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0xEDB88320);
    return crc;
  };
  uint32_t first = 0x12345678;
  uint32_t second = 0x23456789;
  uint32_t third = 0x34567890;
  std::string cipher;
  for (const char byte : kPassword + plain) {
    cipher += static_cast<char>(byte ^ (((third | 2) * ((third | 2) ^ 1)) >> 8));
    first = crc_step(first, byte);
    second = (second + first % 256) * 134775813 + 1;
    third = crc_step(third, second >> 24);
  }
  return cipher.substr(kPassword.size());
}

template <class T>
std::string fields(std::initializer_list<uint64_t> values) {
  std::string bytes;
  for (const uint64_t value : values) append_little_endian(bytes, static_cast<T>(value));
  return bytes;
}

struct Zip {
  std::string bytes;
  std::vector<std::string> contents;
  std::vector<int64_t> offsets;  ///< of each member's stored bytes
};

/// The members take turns at being deflated, having their CRC behind them, and having a Zip64 offset.
void add_member(Zip& zip, std::string& directory, int size) {
  constexpr uint64_t kTime = 0x5A21;
  const size_t i = zip.contents.size();
  std::string& content = zip.contents.emplace_back();
  for (int at = 0; at < size; ++at) content += static_cast<char>(split_mix(i << 32 | at));
  const bool deflated = i % 2 == 1;
  const bool crc_follows = i % 3 == 1;
  const bool zip64 = i % 5 == 2;
  const uint32_t crc = zip_crc(content);
  const std::string preamble = "eleven byte" + fields<uint8_t>({crc_follows ? kTime >> 8 : crc >> 24});
  const std::string last_block = deflated ? "\1" + fields<uint16_t>({content.size(), ~content.size()}) : "";
  const std::string stored = encrypted(preamble + last_block + content);
  const std::string name = fmt::format("a/{}.jpg", i);
  const std::string kind = fields<uint16_t>({20, crc_follows ? 9U : 1U, deflated ? 8U : 0U, kTime, 33});
  const std::string sums = fields<uint32_t>({crc, stored.size(), content.size()});
  const std::string extra = zip64 ? fields<uint16_t>({0xCAFE, 2, 0, 1, 8}) + fields<uint64_t>({zip.bytes.size()}) : "";
  directory += "PK\1\2" + fields<uint16_t>({20}) + kind + sums +
               fields<uint16_t>({name.size(), extra.size(), 1, 0, 0}) +
               fields<uint32_t>({0, zip64 ? 0xFFFFFFFF : zip.bytes.size()}) + name + extra + "!";
  zip.bytes += "PK\3\4" + kind + (crc_follows ? std::string(12, '\0') : sums) + fields<uint16_t>({name.size(), 4}) +
               name + fields<uint16_t>({0xCAFE, 0});
  zip.offsets.push_back(std::ssize(zip.bytes));
  zip.bytes += stored + (crc_follows ? "PK\7\b" + sums : "");
}

Zip zip_of(const std::vector<int>& sizes, bool has_zip64_end = false) {
  Zip zip;
  std::string directory;
  for (const int size : sizes) add_member(zip, directory, size);
  const uint64_t start = zip.bytes.size();
  zip.bytes += directory;
  if (has_zip64_end) {
    zip.bytes += "PK\6\6" + fields<uint64_t>({44}) + fields<uint16_t>({45, 45}) +
                 fields<uint64_t>({0, sizes.size(), sizes.size(), directory.size(), start}) + "PK\6\7" +
                 fields<uint32_t>({0}) + fields<uint64_t>({start + directory.size()}) + fields<uint32_t>({1});
  }
  zip.bytes += "PK\5\6" + fields<uint16_t>({0, 0, sizes.size(), sizes.size()}) +
               fields<uint32_t>({directory.size(), has_zip64_end ? 0xFFFFFFFF : start}) + fields<uint16_t>({0});
  return zip;
}

Path written(const std::string& bytes) {
  static const Path kPath = scratch_folder() / "faces.zip";
  std::filesystem::remove(kPath);  // ext4 would sync a file that is written over
  std::ofstream(kPath, std::ios::binary) << bytes;
  return kPath;
}

TEST(ZipCrypto, GivesEveryMemberThatIsAskedForWhateverIsSkipped) {
  // Their number fills no whole group, and together they pass the end of the first large read.
  const std::vector<int> sizes{16, 17, 4001, 333, 64, 65535, 200'001, 19, 5000, 4999, 1023, 77, 78, 3001, 16, 41, 900};
  for (const bool has_zip64_end : {false, true}) {
    const Zip zip = zip_of(sizes, has_zip64_end);
    const Path path = written(zip.bytes);
    for (const size_t stride : {1, 2, 8}) {
      ZipCryptoReader reader(path, kPassword);
      for (size_t i = stride - 1; i < sizes.size(); i += stride) {
        EXPECT_EQ(reader.member_at(zip.offsets[i] - 1), nullptr);
        EXPECT_THAT(reader.member_at(zip.offsets[i]), testing::Pointee(zip.contents[i])) << i;
      }
    }
  }
}

TEST(ZipCrypto, AnArchiveReadsAlikeWhereLibarchiveTakesOver) {
  const Zip zip = zip_of({300, 1, 15, 500, kMiB + 1, 700, 0, 21});
  const Path path = written(zip.bytes);
  ZipCryptoReader reader(path, kPassword);
  ArchiveReader archive(path, kPassword);
  for (size_t i = 0; i < zip.contents.size(); ++i) {
    const std::string& content = zip.contents[i];
    EXPECT_EQ(reader.member_at(zip.offsets[i]) != nullptr, content.size() > 15 && content.size() < kMiB) << i;
    ASSERT_TRUE(archive.next());
    std::string bytes;
    archive.read(bytes, 18);
    EXPECT_EQ(bytes, content.substr(0, 18)) << i;
    archive.read(bytes);
    EXPECT_TRUE(bytes == content) << i;
  }
  EXPECT_FALSE(archive.next());
}

TEST(ZipCrypto, GivesNothingForAWrongPassword) {
  const Zip zip = zip_of(std::vector(1000, 16));  // some of so many pass the preamble's check by chance
  ZipCryptoReader reader(written(zip.bytes), "sesame");
  for (const int64_t offset : zip.offsets) EXPECT_EQ(reader.member_at(offset), nullptr);
}

TEST(ZipCrypto, NoChangedByteGivesAWrongMember) {
  const Zip zip = zip_of({20, 21, 22}, /*has_zip64_end=*/true);
  for (int64_t at = 0; at < std::ssize(zip.bytes); ++at) {
    std::string damaged = zip.bytes;
    damaged[at] ^= static_cast<char>(1 << at % 8);
    ZipCryptoReader reader(written(damaged), kPassword);
    for (size_t i = 0; i < zip.contents.size(); ++i) {
      const std::string* member = reader.member_at(zip.offsets[i]);
      const bool is_hit = at >= zip.offsets[i] && at < zip.offsets[i] + 32;
      EXPECT_TRUE(member == nullptr || (!is_hit && *member == zip.contents[i])) << "byte " << at << ", member " << i;
    }
  }
}

}  // namespace
}  // namespace throng::test
