#include <numeric>

#include "formats/tensors/pickle.hpp"
#include "support/fixture.hpp"
#include "support/mutate.hpp"

namespace throng::test {
namespace {

using namespace std::string_view_literals;
using Kind = PickleValue::Kind;
using testing::ElementsAre;
using testing::Optional;

auto parsing(std::string bytes) {
  return [bytes = std::move(bytes)] { const Pickle pickle(bytes, "x.bin"); };
}

class PickleProtocol : public testing::TestWithParam<int> {
 protected:
  const PickleValue& at(std::string_view key) const { return *pickle_.root().find(key); }

  std::string bytes_ = read_file(fmt::format("tests/golden/pickles/protocol{}.pkl", GetParam()), "a pickle");
  Pickle pickle_{bytes_, "a pickle"};
};

INSTANTIATE_TEST_SUITE_P(Pickle, PickleProtocol, testing::Range(0, 6));

TEST_P(PickleProtocol, ReadsEverySpellingOfBytesAndFlags) {
  std::string all(256, '\0');
  std::iota(all.begin(), all.end(), '\0');
  for (size_t i = 0; i < 5; ++i) {
    EXPECT_EQ(pickled_bytes(*at("bytes").items.at(i)), all) << i;
    EXPECT_THAT(pickled_integers(*at("flags").items.at(i)), Optional(ElementsAre(1, 0))) << i;
  }
  for (size_t i = 0; i < 2; ++i) EXPECT_EQ(pickled_bytes(*at("empty").items.at(i)), "") << i;
}

TEST_P(PickleProtocol, ReadsNumbersTextAndOrder) {
  EXPECT_THAT(pickled_integers(at("integers")),
              Optional(ElementsAre(0, 255, 65535, -1, INT32_MIN, int64_t{1} << 40, INT64_MIN, INT64_MAX)));
  EXPECT_EQ(at("real").real, -0.15625);
  EXPECT_EQ(at("text").text, "a\\u0041\n\u00e9\u4e2d\U0001f600");
  EXPECT_EQ(at("ordered").entries.at(0).first->text, "b");
  EXPECT_EQ(at("ordered").find("a")->integer, 2);
  EXPECT_EQ(pickle_.size(), bytes_.size());
}

TEST_P(PickleProtocol, KeepsOtherObjectsInert) {
  const auto& others = at("others").items;
  ASSERT_EQ(others.size(), 7);
  EXPECT_EQ(others[0]->kind, Kind::kOpaque);
  EXPECT_TRUE(others[4]->is_call_of("fractions.Fraction"));
  EXPECT_FALSE(pickled_integers(*others[5])) << "a big-endian array";
  EXPECT_EQ(others[6]->items.at(0), others[6]);
  for (const PickleValue* other : others) EXPECT_FALSE(pickled_bytes(*other));
}

TEST_P(PickleProtocol, RefusesEveryTruncation) {
  for (size_t size = 0; size < bytes_.size(); size += 3) {
    ASSERT_THAT(parsing(bytes_.substr(0, size)), fails_with("x.bin", "ends too soon")) << size;
  }
}

TEST_P(PickleProtocol, ParsesOrRefusesAnyDamage) {
  int refused = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const std::string bytes = mutated(bytes_, trial);
    try {
      const Pickle pickle(bytes, "a pickle");
      ASSERT_LE(pickle.values().size(), bytes.size());
      for (const PickleValue& value : pickle.values()) {
        ASSERT_LE(pickled_bytes(value).value_or("").size(), bytes.size());
        ASSERT_LE(pickled_integers(value).value_or(std::vector<int64_t>()).size(), bytes.size());
      }
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
  EXPECT_LT(refused, 1400);
}

TEST(Pickle, ReadsPython2) {
  for (const auto bytes : {"((lp0\nS'\\xff\\n\\'\\\\'\np1\nag1\na(lp2\nI01\naI00\naL7L\natp3\n."sv,
                           "\x80\x02](U\x04\xff\n'\\q\x01h\x01"
                           "e](\x88\x89\x8a\x01\x07"
                           "e\x86."sv}) {
    const Pickle pickle(bytes, "x.bin");
    EXPECT_EQ(pickled_bytes(*pickle.root().items.at(0)->items.at(1)), "\xff\n'\\");
    EXPECT_THAT(pickled_integers(*pickle.root().items.at(1)), Optional(ElementsAre(1, 0, 7)));
  }
}

TEST(Pickle, RecordsACallWithoutMakingIt) {
  const Path folder = scratch_folder() / "made";
  for (const char* form : {"cos\nmkdir\n(V{}\ntR.", "(V{}\nios\nmkdir\n.", "(cos\nmkdir\nV{}\no."}) {
    const std::string bytes = fmt::format(fmt::runtime(form), folder.string());
    const Pickle pickle(bytes, "x.bin");
    EXPECT_TRUE(pickle.root().is_call_of("os.mkdir"));
    EXPECT_EQ(pickle.root().items.at(0)->text, folder.string());
  }
  EXPECT_FALSE(std::filesystem::exists(folder));
}

TEST(Pickle, NamesWhatIsWrong) {
  EXPECT_THAT(parsing("\x80\x06N."), fails_with("protocol"));
  EXPECT_THAT(parsing("h\x05."), fails_with("has not stored"));
  EXPECT_THAT(parsing("N(a."), fails_with("lacks its operand"));
  EXPECT_THAT(parsing("\x8e\xff\xff\xff\xff\xff\xff\xff\xff."), fails_with("ends too soon"));
  EXPECT_THAT(parsing("\xff\xd8"), fails_with("0xff is no pickle instruction"));
}

TEST(Pickle, BoundsItsWorkButNotItsDepth) {
  const std::string deep = "N" + std::string(200'000, '\x85') + ".";
  EXPECT_EQ(Pickle(deep, "x.bin").values().size(), 200'001);
  EXPECT_THAT(parsing("N" + std::string(kPickleInstructionLimit, '2') + "."), fails_with("more than 5000000"));
}

}  // namespace
}  // namespace throng::test
