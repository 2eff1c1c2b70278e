#include "formats/archives/archive.hpp"
#include "formats/bytes/byte_reader.hpp"
#include "support/fixture.hpp"

namespace throng::test {
namespace {

constexpr uint32_t kCrcOfDigits = 0xCBF43926;  // the check value of CRC-32, for "123456789"

/// A zip of one member with a UTF-8 name, which has its CRC in its header, as Python's zipfile writes it.
std::string zip_of_digits(const std::string& name, uint16_t method) {
  std::string fields;
  for (const uint16_t field : std::initializer_list<uint16_t>{20, 0x800, method, 0, 33})
    append_little_endian(fields, field);
  for (const uint32_t field : {kCrcOfDigits, 9U, 9U, static_cast<uint32_t>(name.size())})
    append_little_endian(fields, field);
  const std::string member = "PK\3\4" + fields + name + "123456789";
  const std::string directory = "PK\1\2\24\3" + fields + std::string(14, '\0') + name;
  std::string end = "PK\5\6";
  for (const size_t field : {size_t{0}, size_t{0x10001}, directory.size(), member.size()})
    append_little_endian<uint32_t>(end, field);
  return member + directory + end + std::string(2, '\0');
}

TEST(ZipMembers, AreFoundInPlaceWithoutBeingChecked) {
  const std::string name = "mod\u00E8le/data.pkl";
  std::string zip = zip_of_digits(name, 0);
  zip[zip.find("123")] = '0';
  const ZipMember member = zip_members(zip, "x.pt").at(name);
  EXPECT_EQ(member.bytes, "023456789");
  EXPECT_EQ(member.bytes.data(), zip.data() + zip.find("023"));
  EXPECT_EQ(member.crc, kCrcOfDigits);
  EXPECT_FALSE(member.compressed);
  EXPECT_TRUE(zip_members(zip_of_digits(name, 8), "x.pt").at(name).compressed);
  EXPECT_THAT([&] { zip_members(zip.substr(0, 70), "x.pt"); }, fails_with("x.pt", "ends before its zip directory"));
}

TEST(ZipMembers, HaveTheChecksumsThatTorchSaveWritesAfterThem) {
  const std::string zip = read_file("tests/golden/pickles/zip.pt", "the weights");
  const auto members = zip_members(zip, "zip.pt");
  ASSERT_GT(members.size(), 10);
  for (const auto& [name, member] : members) EXPECT_EQ(member.crc, zip_crc(member.bytes)) << name;
}

}  // namespace
}  // namespace throng::test
