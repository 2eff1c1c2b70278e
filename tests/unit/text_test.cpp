#include "core/text.hpp"

#include <fstream>
#include <map>

#include "formats/archives/names.hpp"
#include "formats/tables/table.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using namespace std::string_literals;

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += {static_cast<char>(unit >> (big_endian ? 8 : 0)), static_cast<char>(unit >> (big_endian ? 0 : 8))};
  }
  return bytes;
}

TEST(Names, HaveOneSpellingInEveryScript) {
  const std::vector<std::pair<std::string, std::string>> forms{
      {"\uAE40\uBBFC", "\u1100\u1175\u11B7\u1106\u1175\u11AB"},        // Hangul
      {"\u0623\u062D\u0645\u062F", "\u0627\u0654\u062D\u0645\u062F"},  // Arabic
      {"\u1E24asan", "H\u0323asan"},
      {"Vi\u1EC7t", "Vie\u0323\u0302t"}};
  for (const auto& [nfc, nfd] : forms) {
    EXPECT_EQ(normal_name("./" + nfd + "\\1.jpg"), nfc + "/1.jpg");
    EXPECT_EQ(normal_name(nfc), nfc);
    EXPECT_EQ(decomposed(nfc), nfd);
  }
  EXPECT_EQ(normal_name("Vie\u0302\u0323t"), "Vi\u1EC7t") << "marks in the other order";
}

TEST(Names, KeepBytesThatAreNotUtf8) {
  for (const std::string name : {"jos\xE9", "jos\xE8", "\xFF\xFE", "\xED\xA0\x80", "\xC0\xAF", "\xEA\xB9"}) {
    EXPECT_EQ(normal_name(name), name);
    EXPECT_EQ(decomposed(name), name);
    EXPECT_EQ(lower_case(name), name);
    EXPECT_EQ(normal_name(name + "e\u0301"), name + "\u00E9");
  }
}

TEST(Text, HasALowerCaseBeyondAscii) {
  EXPECT_EQ(lower_case("\u00C9TIQUETTE \u0418.JPG"), "\u00E9tiquette \u0438.jpg");
}

TEST(Text, DecodesUnicodeWithAndWithoutAMark) {
  const std::vector<std::pair<std::u16string, std::string>> texts{
      {u"7", "7"},
      {u"Zo\u00EB", "Zo\u00EB"},
      {u"a/1.jpg,\u5F20\u4E09\n", "a/1.jpg,\u5F20\u4E09\n"},
      {u"\uAE40/1.jpg,\U0001F600", "\uAE40/1.jpg,\U0001F600"},
      // Statistics of letters take this for English in Latin-1, even when it is in UTF-8.
      {u"# the run that Jos\u00E9 is training on the faces", "# the run that Jos\u00E9 is training on the faces"}};
  for (const auto& [wide, text] : texts) {
    for (const std::string& bytes : {text, "\uFEFF" + text, utf16(wide, false), utf16(wide, true),
                                     utf16(u"\uFEFF" + wide, false), utf16(u"\uFEFF" + wide, true)}) {
      EXPECT_EQ(decode_text(bytes), text) << testing::PrintToString(bytes);
    }
  }
  EXPECT_EQ(decode_text(""), "");
  EXPECT_EQ(decode_text("\xFF\xFE"), "");
}

TEST(Text, DecodesWindows1252HoweverShort) {
  EXPECT_EQ(decode_text("\xE9"), "\u00E9");
  EXPECT_EQ(decode_text("Jos\xE9"), "Jos\u00E9");
  EXPECT_EQ(decode_text("1,Pe\xF1o\r\n2,S\xF8ren\r"), "1,Pe\u00F1o\n2,S\u00F8ren\n");
  EXPECT_EQ(decode_text("O\x92Neil \x80"), "O\u2019Neil \u20AC");
}

TEST(Text, InventsNothingForBytesThatAreNoText) {
  for (const std::string& bytes : {"123\0"s, "a\0b\0\0\xD8z\0"s, "a\0b\0c"s}) EXPECT_EQ(decode_text(bytes), bytes);
}

TEST(Text, LongTablesMayHaveTheirOnlyAccentAtTheEnd) {
  const Path path = test::scratch_folder() / "list.csv";
  constexpr int kRows = 30'000;  // more than a TableReader reads at once
  std::string rows;
  for (int row = 1; row < kRows; ++row) rows += "a/1.jpg,ana\n";
  const std::u16string wide = std::u16string(rows.begin(), rows.end()) + u"b.jpg,Jos\u00E9";
  for (const std::string& bytes :
       {rows + "b.jpg,Jos\xE9", rows + "b.jpg,Jos\u00E9", utf16(wide, false), utf16(wide, true)}) {
    std::ofstream(path, std::ios::binary) << bytes;
    for (const int shares : {1, 3}) {
      std::map<std::string, int> counts;
      for (int share = 0; share < shares; ++share) {
        TableReader table(path, "the list");
        for (table.keep_share(share, shares); table.next();) ++counts[table.fields().back()];
      }
      EXPECT_EQ(counts, (std::map<std::string, int>{{"ana", kRows - 1}, {"Jos\u00E9", 1}}));
    }
  }
}

}  // namespace
}  // namespace throng
