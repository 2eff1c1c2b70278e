// On a small tokenizer that is written here. tests/e2e/test_tokenizer.py compares the real one with open_clip.
#include "formats/text/tokenizer.hpp"

#include <gmock/gmock.h>

#include <future>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/error.hpp"
#include "core/units.hpp"
#include "support/mutate.hpp"

namespace throng {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int64_t kLast = 256;  ///< a byte's id is its value, and this much more at the end of a piece
constexpr int64_t kTwoAs = 512;
constexpr int64_t kFourAs = 513;
constexpr int64_t kStart = 514;
constexpr int64_t kEnd = 515;

json small_definition() {
  json definition = json::parse(R"({
    "version": 1, "kind": "SimpleTokenizer", "context": 8, "vocabulary": 516, "start": 514, "end": 515,
    "lower_case": true, "punctuation": {"_": " "}, "replacements": {"’": "'"},
    "entities": {"amp": "&", "amp;": "&"}, "closed_entities": {"amp;": "&"}, "numbered_entities": {"\u0001": ""},
    "classes": {"named": [[0, 55296]], "controls": [[0, 9]], "digits": [[48, 58]], "spaces": [[9, 14], [32, 33]],
                "letters": [[65, 91], [97, 123]], "numbers": [[48, 58]],
                "symbols": [[33, 48], [58, 65], [91, 97], [123, 1114112]]},
    "literals": [["<", "eE", ">"], ["'", "sS"]], "special_ids": {"<e>": 515},
    "merges": [97, 97, 512, 512, 512, 513]})");
  std::vector<int64_t> ids(256);
  std::iota(ids.begin(), ids.end(), 0);
  definition["byte_ids"] = ids;
  std::iota(ids.begin(), ids.end(), kLast);
  definition["last_byte_ids"] = ids;
  return definition;
}

std::vector<int64_t> row_of(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<int64_t> row(tokenizer.context(), -1);
  tokenizer.encode(text, row);
  return row;
}

std::string repeated(std::string_view text, int64_t times) {
  std::string all;
  for (int64_t i = 0; i < times; ++i) all += text;
  return all;
}

TEST(Tokenizer, CountsTheTokensAfterALiteralEndToken) {
  const Tokenizer tokenizer(small_definition().dump(), "m.pt2");
  std::vector<int64_t> row(8, -1);
  const Tokenizer::Encoded encoded = tokenizer.encode("<E> Aaab", row);
  EXPECT_THAT(row, ElementsAre(kStart, kEnd, kTwoAs, 'a', kLast + 'b', kEnd, 0, 0));
  EXPECT_EQ(encoded.tokens, 6);
  EXPECT_FALSE(encoded.was_cut);
}

TEST(Tokenizer, ReadsBytesThatAreNotUtf8AsTheReplacementCharacter) {
  const Tokenizer tokenizer(small_definition().dump(), "m.pt2");
  for (const char* text : {"b\xff", "b\xe2\x80", "b\xf0\x9f\x98", "b\x80"}) {
    EXPECT_THAT(row_of(tokenizer, text), ElementsAre(kStart, kLast + 'b', 0xEF, 0xBF, kLast + 0xBD, kEnd, 0, 0));
  }
}

// In quadratic time, each of these would take from minutes to hours.
TEST(Tokenizer, TakesHugeWordsEntitiesAndAccents) {
  const Tokenizer tokenizer(small_definition().dump(), "m.pt2");
  EXPECT_THAT(row_of(tokenizer, repeated("a", kMiB)),
              ElementsAre(kStart, kFourAs, kFourAs, kFourAs, kFourAs, kFourAs, kFourAs, kEnd));
  EXPECT_EQ(row_of(tokenizer, "&" + repeated("amp;", 100'000))[1], kLast + '&');
  EXPECT_EQ(row_of(tokenizer, "x" + repeated("\u0301\u0316", 200'000))[1], kLast + 'x');
  EXPECT_THAT([&] { row_of(tokenizer, std::string(16 * kMiB + 1, 'a')); },
              ThrowsMessage<InputError>(HasSubstr("limit of 16")));
}

TEST(Tokenizer, ServesSeveralThreads) {
  const Tokenizer tokenizer(small_definition().dump(), "m.pt2");
  const auto encode_many = [&] {
    std::vector<std::vector<int64_t>> rows(500);
    for (int i = 0; i < std::ssize(rows); ++i)
      rows[i] = row_of(tokenizer, fmt::format("{}É{}", repeated("a", i % 9), i));
    return rows;
  };
  auto first = std::async(std::launch::async, encode_many);
  auto second = std::async(std::launch::async, encode_many);
  const auto expected = encode_many();
  EXPECT_EQ(first.get(), expected);
  EXPECT_EQ(second.get(), expected);
}

TEST(Tokenizer, NamesWhatIsWrongWithADefinition) {
  const std::vector<std::pair<const char*, const char*>> faults{
      {R"({"version": 2})", "a later throng-import"},
      {R"({"kind": "SentencePiece"})", "is SentencePiece, which this Throng lacks"},
      {R"({"context": 0})", "context has 0"},
      {R"({"context": 7.5})", "damaged"},
      {R"({"end": 516})", "end has 516"},
      {R"({"merges": null})", "'merges' not found"},
      {R"({"merges": [1, 2]})", "not three for each"},
      {R"({"merges": [1, 2, -3]})", "merges has -3"},
      {R"({"merges": [1, 2, 3, 1, 2, 4]})", "pair 1 2 twice"},
      {R"({"byte_ids": [1]})", "byte_ids has 1 ids"},
      {R"({"special_ids": {"<e>": 999}})", "special_ids has 999"},
      {R"({"classes": {"letters": [[0, 1114113]]}})", "letters has 1114113"},
      {R"({"classes": {"letters": [[5, 9], [7, 12]]}})", "letters has 7"},
      {R"({"literals": [[]]})", "literals has an empty one"},
      {R"({"replacements": {"ab": "c"}})", "not one character"},
      {R"({"entities": {"x;": "more than sixteen bytes"}})", "entities has a text of more than"}};
  for (const auto& [patch, message] : faults) {
    json definition = small_definition();
    definition.merge_patch(json::parse(patch));
    EXPECT_THAT([&] { Tokenizer(definition.dump(), "m.pt2"); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("the tokenizer in m.pt2"), HasSubstr(message))));
  }
  for (const std::string& text : {std::string(), std::string("[]"), repeated("[", 100'000) + repeated("]", 100'000)}) {
    EXPECT_THAT([&] { Tokenizer(text, "m.pt2"); }, ThrowsMessage<InputError>(HasSubstr("m.pt2 is damaged")));
  }
}

TEST(Tokenizer, StopsRepairsThatGrowWithoutEnd) {
  json definition = small_definition();
  definition["replacements"]["é"] = "éééééééé";
  EXPECT_EQ(row_of(Tokenizer(definition.dump(), "m.pt2"), "é").back(), kEnd);
}

TEST(Tokenizer, DamageGivesAnInputErrorOrIdsInTheVocabulary) {
  const std::string definition = small_definition().dump();
  int taken = 0;
  for (int64_t trial = 0; trial < 1000; ++trial) {
    try {
      const Tokenizer tokenizer(test::mutated(definition, trial), "m.pt2");
      const auto row = row_of(tokenizer, test::mutated("aaaaa’s &amp;#1; <e> \x1b[1mÉ_4", trial));
      EXPECT_GE(std::ranges::min(row), 0);
      EXPECT_LT(std::ranges::max(row), tokenizer.vocabulary());
      ++taken;
    } catch (const InputError&) {
      continue;
    }
  }
  EXPECT_GT(taken, 0);
}

}  // namespace
}  // namespace throng
