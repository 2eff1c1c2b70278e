#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <fstream>
#include <map>
#include <numeric>

#include "core/encodings.hpp"
#include "data/pack/sources/source.hpp"
#include "formats/tables/csv_reader.hpp"
#include "io/shard_file.hpp"
#include "io/string_parts.hpp"
#include "support/fixture.hpp"
#include "support/io_counts.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Fields = std::vector<std::string>;

Path saved(const Path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string in_utf16(std::u16string_view text) { return {reinterpret_cast<const char*>(text.data()), 2 * text.size()}; }

RC_GTEST_PROP(Csv, GivesBackWhatWasQuotedOnlyWhereItHadToBe, ()) {
  static const Path kScratch = scratch_folder() / "table.csv";
  const auto field = rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab ,;\t'\"\n\r#\\")));
  auto rows = *rc::gen::container<std::vector<Fields>>(rc::gen::container<Fields>(2, field));
  const char separator = *rc::gen::element(',', ';', '\t');
  const auto line_end = *rc::gen::element<std::string>("\n", "\r\n", "\r");
  std::string text;
  for (Fields& row : rows) {
    for (const std::string& cell : row) {
      const std::string quote = cell.find_first_of(std::string("\"\r\n") + separator) != std::string::npos ? "\"" : "";
      text += quote;
      for (const char letter : cell) text.append(letter == '"' ? 2 : 1, letter);
      text += quote + separator;
    }
    text += row.emplace_back("last") + line_end;
  }
  std::vector<Fields> read;
  for (CsvReader table(saved(kScratch, text), separator); table.next();) read.push_back(table.fields());
  RC_ASSERT(read == rows);
}

TEST(Csv, ReadsCharactersAndCountsLinesAcrossItsChunks) {
  // A row has an odd number of units, so that some chunk ends inside a surrogate pair.
  constexpr int kRows = 120'000;
  std::u16string text = u"\uFEFF";
  for (int row = 0; row < kRows; ++row) text += u"\"\U0001F600\r\n\U0001F600\",\U0001F600\r\n";
  int rows = 0;
  for (CsvReader table(saved(scratch_folder() / "wide.csv", in_utf16(text)), ','); table.next(); ++rows) {
    ASSERT_EQ(table.fields(), (Fields{"\U0001F600\r\n\U0001F600", "\U0001F600"}));
    ASSERT_EQ(table.line(), 2 * rows + 1);
  }
  EXPECT_EQ(rows, kRows);
}

TEST(Csv, RefusesARowPastItsLimit) {
  CsvReader table(saved(scratch_folder() / "long.csv", "a\n" + std::string(kMaxCsvRowBytes + 1, 'x')), ',');
  ASSERT_TRUE(table.next());
  EXPECT_THAT([&] { table.next(); }, fails_with("line 2", "limit"));
}

TEST(Encodings, TellWellFormedUtf8AndCutBetweenCharacters) {
  for (const char* good : {"", "plain", "caf\xC3\xA9", "\xF0\x9F\x98\x80"}) EXPECT_TRUE(is_valid_utf8(good)) << good;
  for (const char* bad : {"caf\xE9", "\xC0\xAF", "\xED\xA0\x80", "a\xF0\x9F\x98", "\xF4\x90\x80\x80"}) {
    EXPECT_FALSE(is_valid_utf8(bad)) << bad;
  }
  EXPECT_EQ(utf8_prefix("a\xF0\x9F\x98\x80", 4), "a");
}

/// A folder with three images, for tables to name.
class CaptionTables : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"a.jpg", "b.jpg", "in/c d.png"}) saved(folder_ / name, "pixels");
  }

  /// Each sample as "name=caption", followed by any label; or as its problem.
  Fields read(std::string_view table) {
    const std::string password;
    const pack::LabelRule rule("auto");
    pack::UnusedLabelFiles unused;
    const pack::ReadRequest request{.takes = [](int64_t /*piece*/) { return true; },
                                    .password = password,
                                    .lists = lists_,
                                    .labels = rule,
                                    .unused_label_files = unused,
                                    .say = [](const std::string& /*how*/) {},
                                    .captions = captions_};
    Fields samples;
    pack::read_source({pack::SourceKind::kList, saved(folder_ / "t.csv", table)}, request, [&](pack::RawSample&& one) {
      const std::string label = one.label == pack::kUnlabelled ? "" : " of " + one.label;
      samples.push_back(one.problem.empty() ? one.name + "=" + one.caption + label : one.problem);
    });
    return samples;
  }

  Path folder_ = scratch_folder();
  pack::ListOptions lists_;
  pack::CaptionOptions captions_{.wanted = true};
};

TEST_F(CaptionTables, AreReadAlikeHoweverTheyWereSaved) {
  for (const std::string& table : Fields{
           "filepath\ttitle\na.jpg\tone, two\nin/c d.png\té; too, yes\n",
           "filepath,title\r\na.jpg,\"one, two\"\r\n\r\n,\r\nin\\c d.png,\"é; too, yes\"",
           "\uFEFFsep=;\nMy captions\nCaption;File_Name;;\none, two;a.jpg;;\n\"é; too, yes\";in/c d.png;;\n",
           ",filepath,text,title\n0,a.jpg,no, \"one, two\"\n,filepath,text,title\n1,in/c d,no,\"é; too, yes\"\n",
           "image_name| comment_number| comment\na.jpg| 0| one, two\nin/c d.png| 0| é; too, yes\n",
           "bild\tbeschreibung\na.jpg\tone, two\nin/c d.png\té; too, yes\n",
           "one, two\ta.jpg\né; too, yes\tin/c d.png\n",
           in_utf16(u"\uFEFFfilepath\ttitle\r\na.jpg\tone, two\r\nin/c d.png\té; too, yes\r\n"),
       }) {
    EXPECT_THAT(read(table), ElementsAre("a.jpg=one, two", testing::MatchesRegex("in/c d(.png)?=é; too, yes")))
        << table;
  }
}

TEST_F(CaptionTables, FollowTheOptions) {
  const std::string table = "pic:thumb:en:de:kind\na.jpg:b.jpg:a cat:die K\xE4tzin:pet\n";
  EXPECT_THAT([&] { read(table); }, fails_with("--separator"));
  captions_.separator = ':';
  EXPECT_THAT([&] { read(table); }, fails_with("--image-column"));
  captions_.image_column = "thumb";
  EXPECT_THAT([&] { read(table); }, fails_with("pic, thumb, en, de, kind", "--caption-column"));
  captions_.column = "4";
  EXPECT_THAT(read(table), ElementsAre(HasSubstr("--encoding")));
  captions_.encoding = "windows-1252";
  lists_.label_column = "KIND";
  EXPECT_THAT(read(table), ElementsAre("b.jpg=die Kätzin of pet"));
  captions_ = {.wanted = true, .separator = ':'};
  lists_ = {.columns = "path,-,caption,-,label"};
  EXPECT_THAT(read(table), ElementsAre("a.jpg=a cat of pet"));
}

TEST_F(CaptionTables, AreRefusedWithTheCure) {
  EXPECT_THAT([&] { read("path,label\na.jpg,cat\n"); }, fails_with("Leave out --captions", "--caption-column 2"));
  EXPECT_THAT([&] { read("a.jpg,1\nb.jpg,2\n"); }, fails_with("Leave out --captions"));
  EXPECT_THAT([&] { read("image,caption,text\na.jpg,x,y\n"); }, fails_with("--caption-column"));
  EXPECT_THAT([&] { read("filepath\ttitle\nelsewhere/a.jpg\tx\n"); }, fails_with("elsewhere/a.jpg", "--root"));
  EXPECT_THAT([&] { read("a cat\thttps://host.example/a.jpg\n"); }, fails_with("img2dataset"));
  EXPECT_THAT([&] { read("filepath\ttitle\n"); }, fails_with("no row"));
}

TEST_F(CaptionTables, LetNoStrayQuoteOrSeparatorChangeACaptionUnseen) {
  const auto open_quote = [](const char* line) { return testing::AllOf(HasSubstr("opens a quote"), HasSubstr(line)); };
  EXPECT_THAT(read("filepath,title\na.jpg,\"never closed\nb.jpg,a 5\" nail\nb.jpg,\"closed\"\n"),
              ElementsAre(open_quote("line 2"), "b.jpg=a 5\" nail", "b.jpg=closed"));
  EXPECT_THAT(read("filepath,title\na.jpg,\"never closed\nb.jpg,a nail of 5\"\n"),
              ElementsAre(open_quote("line 2"), "b.jpg=a nail of 5\""));
  EXPECT_THAT(read("filepath,title,size\ra.jpg,one,\"big\rb.jpg,two,\ra.jpg,three,42\"\rb.jpg,,\r"),
              ElementsAre(open_quote("line 2"), "b.jpg=two", "a.jpg=three", HasSubstr("empty (line 5)")));
  EXPECT_THAT(read("title\tfilepath\n\"open\ta.jpg\ntv 12\"\tb.jpg\n"),
              ElementsAre(open_quote("line 2"), "b.jpg=tv 12\""));
  EXPECT_THAT(read("filepath,title\na.jpg,one, two\nb.jpg\nb.jpg,\n"),
              ElementsAre(HasSubstr("more fields"), HasSubstr("no caption"), HasSubstr("empty")));
}

TEST_F(CaptionTables, LoseNoFirstRowAsATitleOrHeader) {
  EXPECT_THAT(read("a.jpg\t\nb.jpg\ta dog\n"), ElementsAre(HasSubstr("empty"), "b.jpg=a dog"));
  EXPECT_THAT(read("Pets\nin/c d\ta cat\nb.jpg\ta dog\n"), ElementsAre("in/c d=a cat", "b.jpg=a dog"));
  EXPECT_THAT(read("in/c d\ttext\nb.jpg\ta dog\n"), ElementsAre("in/c d=text", "b.jpg=a dog"));
}

TEST_F(CaptionTables, AreNotConvertedIfTheyAreUtf8) {
  captions_.encoding = "windows-1252";
  EXPECT_THAT(read("a.jpg\tcafé\n"), ElementsAre("a.jpg=café"));
  EXPECT_THAT(read("\uFEFFa.jpg\tcafé\nb.jpg\tcaf\xE9\n"), ElementsAre("a.jpg=café", HasSubstr("not UTF-8")));
  EXPECT_THAT(read("a.jpg\tcafé\nb.jpg\tcaf\xE9\n"), ElementsAre(HasSubstr("the whole table"), "b.jpg=café"));
  std::string long_text;
  while (long_text.size() < 600'000) long_text += "猫";
  EXPECT_TRUE(is_utf8_file(saved(folder_ / "long.txt", long_text)));
  EXPECT_FALSE(is_utf8_file(saved(folder_ / "long.txt", long_text + "\xE9")));
}

TEST(CaptionFiles, AreConvertedOnlyIfTheyShowNoEncodingOfTheirOwn) {
  const auto read = [](std::string_view bytes) { return pack::caption_in_file(bytes, {.encoding = "windows-1252"}); };
  for (const char* bytes : {"café", "\uFEFFcafé", "caf\xE9"}) EXPECT_EQ(read(bytes), "café");
  EXPECT_THAT([&] { read("\uFEFFcaf\xE9"); }, fails_with("not UTF-8"));
  EXPECT_THAT([&] { read(in_utf16(u"\uFEFF猫")); }, fails_with("not UTF-8"));
  EXPECT_EQ(pack::caption_in_file(in_utf16(u"\uFEFF猫"), {.encoding = "utf-16"}), "猫");
}

TEST(Captions, LoseAnyWhiteSpaceAtTheirEnds) {
  EXPECT_EQ(pack::checked_caption("\u3000a\u00A0cat\u00A0\f"), "a\u00A0cat");
  EXPECT_THAT([] { pack::checked_caption("\u00A0 \u3000"); }, fails_with("empty"));
}

/// The captions or problems that a tar's samples get. Each member holds its own place in the tar, from 0.
Fields captions_in_tar(const Fields& names, const std::function<bool(int64_t)>& takes = [](int64_t) { return true; }) {
  std::string tar;
  for (size_t place = 0; place < names.size(); ++place) {
    std::string header = names[place];
    header.resize(512);
    header.replace(124, 11, "00000001000").replace(148, 9, "        0");  // 512 bytes, a blank checksum, a plain file
    header.replace(257, 5, "ustar").replace(263, 2, "00");
    header.replace(148, 6, fmt::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)));
    tar += header + fmt::format("{:<512}", place);
  }
  const std::string password;
  const pack::ListOptions lists;
  const pack::LabelRule rule("auto");
  pack::UnusedLabelFiles unused;
  Fields found;
  pack::read_source(
      {pack::SourceKind::kArchive, saved(scratch_folder() / "0.tar", tar + std::string(1024, '\0'))},
      {takes, false, {}, password, lists, rule, unused, [](const std::string& /*how*/) {}, {.wanted = true}},
      [&](pack::RawSample&& one) { found.push_back(one.problem.empty() ? one.caption : one.problem); });
  return found;
}

TEST(CaptionedArchives, GiveEachUseOfAKeyItsOwnCaption) {
  EXPECT_THAT(captions_in_tar({"7.jpg", "7.txt", "7.jpg", "7.txt"}), ElementsAre("1", "3"));
  EXPECT_THAT(captions_in_tar({"7.txt", "7.jpg", "7.txt", "7.png"}), ElementsAre("0", "2"));
  EXPECT_THAT(captions_in_tar({"7.jpg", "7.txt", "7.png", "7.txt", "7.png", "7.txt"}), ElementsAre("1", "3", "5"));
  EXPECT_THAT(captions_in_tar({"7.jpg", "8.jpg", "8.txt", "7.txt", "7.txt"}), ElementsAre(HasSubstr("several"), "2"));
}

TEST(CaptionedArchives, PassOverAnnotationsAndCountOtherImagesWithoutCaptions) {
  const auto missing = HasSubstr("no caption");
  EXPECT_THAT(captions_in_tar({"7.image.jpg", "7.mask.png", "7.txt"}), ElementsAre("2"));
  EXPECT_THAT(captions_in_tar({"7.left.jpg", "7.right.jpg", "7.txt"}), ElementsAre(missing, missing));
  EXPECT_THAT(captions_in_tar({"cat.jpg", "cat.txt", "cat.v2.jpg", "cat.webp"}), ElementsAre("1", missing, "1"));
  EXPECT_THAT(captions_in_tar({"cat.txt", "cat.v2.jpg", "README", "cat.jpg"}), ElementsAre(missing, "0"));
}

TEST(CaptionedArchives, CanBeStoppedInTheSecondPass) {
  struct Stop {};
  const Fields names{"0.jpg", "1.jpg", "0.txt", "1.txt"};
  size_t calls = 0;  // the first pass alone asks once for each member
  EXPECT_THROW(captions_in_tar(names, [&](int64_t /*piece*/) { return ++calls <= names.size() ? true : throw Stop(); }),
               Stop);
}

TEST(CaptionFiles, MayBeSavedOnWindowsAndFillTheLimit) {
  const auto read = [](std::string_view bytes) { return pack::caption_in_file(bytes, {}); };
  EXPECT_EQ(read("\uFEFFun café\r\n"), "un café");
  EXPECT_EQ(read(in_utf16(u"\uFEFFun café\r\n")), "un café");
  EXPECT_EQ(pack::caption_in_file("un caf\xE9", {.encoding = "latin1"}), "un café");
  EXPECT_THAT([&] { read("\xFF\xFE broken!"); }, fails_with("not UTF-8"));
  const std::string longest(kMaxCaptionBytes, 'x');
  EXPECT_EQ(read(longest + "\n"), longest);
  EXPECT_THAT([&] { read(longest + "x"); }, fails_with("limit of 16384 bytes"));
}

/// One shard in blocks of ten samples, whose images and captions are their numbers as text.
DatasetInfo write_one_shard(bool has_captions) {
  constexpr int64_t kImages = 100;
  std::vector<std::string> texts(kImages);
  std::vector<SampleToStore> samples;
  for (int64_t number = 0; number < kImages; ++number) {
    const std::string_view text = texts[number] = fmt::format("image {0:02}caption {0:02}", number);
    samples.push_back({as_bytes(text.substr(0, 8)), "name", 0, number, has_captions ? text.substr(8) : ""});
  }
  DatasetInfo info{.folder = scratch_folder(), .images = kImages, .classes = 1, .has_captions = has_captions};
  const int64_t block_bytes = 10 * (kSampleOverheadBytes + (has_captions ? 18 : 8));
  const ShardSummary summary = write_shard(shard_path(info.folder, 0), samples, block_bytes);
  for (size_t block = 0; block < summary.block_images.size(); ++block) {
    info.blocks.first_image.push_back(info.blocks.first_image.back() + summary.block_images[block]);
    info.blocks.first_byte.push_back(info.blocks.first_byte.back() + summary.block_bytes[block]);
  }
  info.blocks.first_block.push_back(std::ssize(summary.block_images));
  info.shard_numbers = {0};
  info.shard_digests = {summary.digest};
  write_index(info.folder, info, {1, [](int64_t /*index*/) { return StringTable{"all", {0, 3}}; }});
  return read_index(info.folder);
}

TEST(CaptionedShards, GiveImageAndCaptionApartForNoMoreReads) {
  std::map<bool, int64_t> reads;
  for (const bool has_captions : {false, true}) {
    const DatasetInfo dataset = write_one_shard(has_captions);
    EXPECT_EQ(dataset.has_captions, has_captions);
    EXPECT_EQ(dataset.blocks.bytes_of(0).size(), has_captions ? 180 : 80);
    const ShardReader reader(dataset, 0);
    BlockContents contents;
    const int64_t before = io_count("syscr");
    reader.read(std::vector<int64_t>{1, 2, 5, 9}, contents);
    reads[has_captions] = io_count("syscr") - before;
    ASSERT_EQ(contents.samples.size(), 40);
    for (const StoredSample& sample : contents.samples) {
      EXPECT_TRUE(sample.intact);
      EXPECT_EQ(as_text(sample.bytes), fmt::format("image {:02}", sample.image));
      EXPECT_EQ(sample.caption, has_captions ? fmt::format("caption {:02}", sample.image) : "");
    }
    EXPECT_THAT(reader.image_bytes(), testing::AllOf(testing::SizeIs(100), testing::Each(8)));
  }
  EXPECT_EQ(reads[true], reads[false]);
}

}  // namespace
}  // namespace throng::test
