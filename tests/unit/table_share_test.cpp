#include <fmt/ranges.h>

#include <algorithm>

#include "formats/tables/table.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

/// "line: field|field" for each row of each share in turn.
std::vector<std::string> read_in_shares(const Path& path, int shares) {
  std::vector<std::string> rows;
  for (int share = 0; share < shares; ++share) {
    TableReader table(path, "the list");
    table.keep_share(share, shares);
    while (table.next()) rows.push_back(fmt::format("{}: {}", table.line(), fmt::join(table.fields(), "|")));
  }
  return rows;
}

/// The letter ~ becomes U+0A0D, whose two bytes are a CR and an LF.
std::string as_utf16(const std::string& text, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char letter : text) {
    std::string unit = letter == '~' ? "\r\n" : std::string{letter, '\0'};
    if (big_endian) std::ranges::reverse(unit);
    bytes += unit;
  }
  return bytes;
}

TEST(TableShares, HoldEveryRowOnceWithItsTrueLineWhereverTheCutsFall) {
  const Path path = test::scratch_folder() / "list.csv";
  const std::vector<std::string> lines{"sep=;", "a;b c", "", "", "1;22", "333;~", "4;5"};
  for (const char* line_end : {"\n", "\r\n", "\r"}) {
    for (const char* ending : {"", line_end}) {
      const std::string text = fmt::format("{}{}", fmt::join(lines, line_end), ending);
      for (const std::string& bytes : {text, "\xEF\xBB\xBF" + text, as_utf16(text, false), as_utf16(text, true)}) {
        std::ofstream(path, std::ios::binary) << bytes;
        const std::string odd_row = bytes.ends_with(text) ? "6: 333|~" : "6: 333|\u0A0D";
        for (const int shares : {1, 2, 3, 5, 8, 13, 100}) {
          EXPECT_THAT(read_in_shares(path, shares), testing::ElementsAre("2: a|b c", "5: 1|22", odd_row, "7: 4|5"))
              << shares << " shares of " << testing::PrintToString(bytes);
        }
      }
    }
  }
}

}  // namespace
}  // namespace throng
