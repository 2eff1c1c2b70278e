#include "formats/tables/csv_writer.hpp"

#include <cmath>

#include "core/text.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

TEST(CsvWriter, GuardsWhatASpreadsheetWouldRunOrRewrite) {
  for (const std::string text : {"=1+1",         "+cmd",
                                 "-2",           "@SUM(A1)",
                                 "\t=1",         "\r=1",
                                 " =1",          "#N/A",
                                 "'quoted",      "'",
                                 "007",          "1e5",
                                 "1E+5",         "3-4",
                                 "1/2",          "1.50",
                                 "12:30",        "5%",
                                 "SEPT2",        "Mar-1",
                                 "1 am",         "2024-01-05T10:00Z",
                                 "123456789012", "12345678901234567890",
                                 "TRUE",         "false"}) {
    EXPECT_EQ(guard_cell(text), "'" + text);
    EXPECT_EQ(unguard_cell(guard_cell(text)), text);
  }
}

TEST(CsvWriter, LeavesPlainNamesAlone) {
  for (const std::string text : {"", "id_007", "17", "0", "12345678901", "Aaron_Eckhart/0001.jpg", "0001.jpg",
                                 "n01440764", "m.0107_f", "image 12", "May", "e5", "O'Neill", "a=b", "Zoë"}) {
    EXPECT_EQ(guard_cell(text), text);
    EXPECT_EQ(unguard_cell(text), text);
  }
  EXPECT_EQ(unguard_cell("'t Hooft"), "'t Hooft") << "no guard stands before such text, so it is the name's own";
  EXPECT_EQ(unguard_cell("007"), "007") << "a spreadsheet may drop the apostrophe";
}

TEST(CsvWriter, EveryShortTextComesBackFromItsCell) {
  std::vector<std::string> texts{""};
  for (size_t i = 0; texts[i].size() < 4; ++i) {
    for (const char letter : std::string_view("'=-01e_ ")) texts.push_back(texts[i] + letter);
  }
  for (const std::string& text : texts) {
    const std::string cell = guard_cell(text);
    ASSERT_EQ(unguard_cell(cell), text);
    ASSERT_NE(cell.find_first_of("=- "), 0U) << text;
  }
}

TEST(CsvWriter, QuotesSeparatorsAndWritesNumbersBare) {
  EXPECT_EQ(csv_row({"a,b", "say \"x\"", "a;=1", "two\nlines", "=A1,2", ""}),
            "\"a,b\",\"say \"\"x\"\"\",\"a;=1\",\"two\nlines\",\"'=A1,2\",\n");
  EXPECT_EQ(csv_row({-3, -0.25, 1.0 / 3, std::nan("")}), "-3,-0.250000,0.333333,\n");
}

TEST(CsvWriter, MarksOnlyAFileThatIsNotAscii) {
  const Path path = test::scratch_folder() / "table.csv";
  const std::string long_name(700 * kKiB, 'x');  // so that rows are on the disk before the last is seen
  for (const std::string last : {"Zoe", "Zoë"}) {
    CsvWriter writer(path, {"name", "row"});
    writer.add({long_name, 1});
    writer.add_rows(csv_row({long_name, 2}));
    writer.add({last, 3});
    writer.close();
    const std::string_view mark = last == "Zoe" ? "" : kByteOrderMark;
    EXPECT_TRUE(read_file(path, "the table") ==
                fmt::format("{0}name,row\n{1},1\n{1},2\n{2},3\n", mark, long_name, last))
        << last;
  }
}

}  // namespace
}  // namespace throng
