#include <rapidcheck/gtest.h>

#include "data/pack/sources/source.hpp"
#include "data/synth/synth.hpp"
#include "support/fixture.hpp"
#include "support/mutate.hpp"
#include "support/parsers.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

constexpr const char* kRecords = "tests/fixtures/mxnet/insightface/train.rec";

TEST(Parsers, TakeOrRefuseAnyDamage) {
  const Image face = draw_face(1, 1, 1, 12);
  const Path scratch = scratch_folder() / "input";
  for (const std::string& whole :
       {encode_jpeg(face, 80), encode_png(face), std::string("P2 2 2 300 1 2 3 300"), read_file(kRecords, "records"),
        std::string("BM\0\0\0\0\0\0\0\0\x1a\0\0\0\x0c\0\0\0\1\0\1\0\1\0\x18\0rgb\0", 30),
        std::string("2 1\r\n\"a b\" 1 2\r\na 1 c 2\nd\t1\t2\nd 1 e 3\n")}) {
    const int taken_whole = parse_as_everything(whole, scratch);
    int noticed = 0;
    for (int trial = 0; trial < 300; ++trial) {
      noticed += parse_as_everything(mutated(whole, trial), scratch) < taken_whole ? 1 : 0;
    }
    EXPECT_GT(noticed, 0) << whole.substr(0, 4);
  }
}

std::vector<std::string> records_of(const PlainFile& file, int64_t piece_bytes) {
  std::vector<std::string> found;
  for (const Range piece : chunks({0, file.size()}, piece_bytes)) {
    RecordIoReader reader(file, piece);
    while (const std::optional<ImageRecord> record = reader.next()) {
      if (record->problem.empty()) found.push_back(record->image);
    }
  }
  return found;
}

RC_GTEST_PROP(RecordIo, GivesTheSameImagesHoweverItIsCutUpAndDamaged, ()) {
  static const Path kScratch = scratch_folder() / "train.rec";
  std::ofstream(kScratch, std::ios::binary) << mutated(read_file(kRecords, "records"), *rc::gen::inRange(0, 1 << 20));
  const PlainFile file(kScratch);
  RC_ASSERT(records_of(file, 4 * *rc::gen::inRange(1, 200)) == records_of(file, kMiB));
}

RC_GTEST_PROP(Table, GivesBackQuotedFieldsUnderAnySeparator, ()) {
  static const Path kScratch = scratch_folder() / "table.csv";
  const auto field = rc::gen::nonEmpty(rc::gen::container<std::string>(rc::gen::elementOf(std::string("ab ,;'\""))));
  const auto fields = *rc::gen::container<std::vector<std::string>>(3, field);
  const char separator = *rc::gen::element(',', ';', '\t', ' ');
  std::string row;
  for (const std::string& text : fields) {
    row += '"';
    for (const char letter : text) row.append(letter == '"' ? 2 : 1, letter);
    row += {'"', separator};
  }
  std::ofstream(kScratch) << row << *rc::gen::element<std::string>("", "\n", "\r\n");
  TableReader table(kScratch, "the table");
  RC_ASSERT(table.next());
  RC_ASSERT(table.fields() == fields);
}

TEST(Sources, BracesKeepTheirPaddingAndTheirLimit) {
  EXPECT_THAT(pack::expand_braces("s-{08..10}.{a,b}"),
              ElementsAre("s-08.a", "s-08.b", "s-09.a", "s-09.b", "s-10.a", "s-10.b"));
  EXPECT_THAT(pack::expand_braces("awk '{print $1, $2}' ${HOME}"), ElementsAre("awk '{print $1, $2}' ${HOME}"));
  EXPECT_THAT([] { pack::expand_braces("{0..99999999999}"); }, fails_with("limit"));
}

}  // namespace
}  // namespace throng::test
