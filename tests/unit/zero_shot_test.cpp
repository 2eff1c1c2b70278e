#include "eval/zero_shot/candidates.hpp"
#include "eval/zero_shot/templates.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using test::fails_with;
using testing::ElementsAre;
using Texts = std::vector<std::string>;

TextLines lines_of(std::string_view bytes) { return TextLines::parse(bytes, "f.txt", "items"); }

Texts prompts(std::string_view file) {
  Texts filled;
  for (const PromptTemplate& one : parse_templates(lines_of(file))) filled.push_back(one.filled("cat"));
  return filled;
}

/// The words of the data's `classes`.
Texts words(const Texts& classes, std::optional<std::string_view> file = {}) {
  std::vector<Candidate> given;
  for (const std::string& name : classes) given.push_back({.name = name, .label = std::ssize(given)});
  Texts found;
  for (const Candidate& one : choose_candidates(given, file ? std::optional(lines_of(*file)) : std::nullopt)) {
    found.push_back(one.words);
  }
  return found;
}

TEST(TextLines, KeepTheirNumbersWhateverTheEncodingAndLineEnds) {
  for (const std::string_view bytes :
       {std::string_view("caf\xC3\xA9\n\nb\n"), std::string_view("\xEF\xBB\xBF caf\xC3\xA9\xC2\xA0\r\n \r\nb\r\n\x1A"),
        std::string_view("caf\xE9\r;;\rb"),
        std::string_view("\xFF\xFE"
                         "c\0a\0f\0\xE9\0\n\0\n\0b\0",
                         16)}) {
    const TextLines lines = lines_of(bytes);
    EXPECT_THAT(lines.numbers, ElementsAre(1, 3));
    EXPECT_EQ(lines.texts.bytes, "caf\u00E9b");
  }
}

TEST(TextLines, RefuseWhatIsNoList) {
  EXPECT_THAT([] { lines_of(" \n\n"); }, fails_with("f.txt is empty"));
  EXPECT_THAT([] { lines_of("a line\nPK\3\4 of a zip"); }, fails_with("line 2 has binary data"));
  EXPECT_THAT([] { lines_of("a\n" + std::string(20000, 'x')); }, fails_with("line 2 has 20000 bytes"));
}

TEST(Templates, TakeTheNameInEveryPlace) {
  EXPECT_THAT(prompts("a {}.\n{c}, {} and {x}\n\"the \"\"{}\"\", close\"\n'art of a {}.',\n\"{}\" or \"not\""),
              ElementsAre("a cat.", "cat, cat and {x}", "the \"cat\", close", "art of a cat.", "\"cat\" or \"not\""));
  EXPECT_EQ(PromptTemplate("{} {}").filled("{c}"), "{c} {c}");
}

TEST(Templates, RefuseALineByItsNumber) {
  EXPECT_THAT([] { prompts("a {}\n\na photo of a {label}"); }, fails_with("f.txt, line 3 has no place", "{label}"));
  EXPECT_THAT([] { prompts("a {}\nlambda c: f'a {c}.',"); }, fails_with("line 2 is code"));
  EXPECT_THAT([] { prompts(R"(["a {}", "the {}"])"); }, fails_with("line 1 is code"));
}

TEST(Candidates, GoByTheDatasNames) {
  EXPECT_THAT(words({"sea_lion", "Cat"}), ElementsAre("sea lion", "Cat"));
  EXPECT_THAT(words({"0", "1"}), ElementsAre("0", "1"));
  EXPECT_THAT([] { words({"n01440764", "n01443537"}); }, fails_with("WordNet", "n01440764", "--class-names"));
  EXPECT_THAT([] { words({}); }, fails_with("--class-names"));
}

TEST(Candidates, TakePlainNamesInTheOrderOfTheClasses) {
  EXPECT_THAT(words({"n01440764", "n01443537"}, "\"tench, a fish\"\ngold_fish"),
              ElementsAre("tench, a fish", "gold_fish"));
  EXPECT_THAT(words({"cat", "dog", "pop"}, "cat food\ndog\n7 up"), ElementsAre("cat food", "dog", "7 up"));
  EXPECT_THAT([] { words({"a1", "a2"}, "name\ncat\ndog"); }, fails_with("3 names for 2 classes", "no header"));
}

TEST(Candidates, FollowTheLinesThatNameTheirClass) {
  for (const char* file :
       {"n01443537 goldfish\nn01440764 tench, a fish", "n01443537\tgoldfish\nn01440764\ttench, a fish",
        "id,name\nn01443537,goldfish\nn09999999,other\nn01440764,\"tench, a fish\"",
        "\"n01443537\";\"goldfish\"\n\"n01440764\";\"tench, a fish\"",
        "n01443537: 'goldfish',\nn01440764: 'tench, a fish',"}) {
    EXPECT_THAT(words({"n01440764", "n01443537"}, file), ElementsAre("tench, a fish", "goldfish")) << file;
  }
  EXPECT_THAT(words({"00", "01"}, "1 dog\n0 cat"), ElementsAre("cat", "dog"));
  EXPECT_THAT(words({"cat", "sea_lion"}, "Sea lion\ncat"), ElementsAre("cat", "Sea lion"));
  EXPECT_THAT(words({"cat", "sea lion"}, "sea lion\tbig seal\ncat,small tiger"),
              ElementsAre("small tiger", "big seal"));
}

TEST(Candidates, RefuseAFileThatWouldMixTheClassesUp) {
  EXPECT_THAT([] { words({"cat", "dog", "eel"}, "dog\nkitten\neel"); },
              fails_with("line 1 names the class \"dog\"", "\"cat\""));
  EXPECT_THAT([] { words({"cat", "dog"}, "cat,kitten\ndgo,puppy"); }, fails_with("no line for the class \"dog\""));
  EXPECT_THAT([] { words({"0", "1"}, "1\tcat\n2\tdog"); }, fails_with("no line for the class \"0\""));
  EXPECT_THAT([] { words({"a", "b"}, "n01440764 tench\nn01443537 goldfish"); },
              fails_with("no line for the class \"a\""));
  EXPECT_THAT([] { words({"a", "b"}, "1 tench\n2 goldfish"); }, fails_with("no line for the class \"a\""));
  EXPECT_THAT([] { words({"0", "1"}, "0 cat\n1 dog\n0 eel"); }, fails_with("line 3 names the class \"0\" again"));
  EXPECT_THAT([] { words({"0", "1"}, "[\"cat\",\n\"dog\"]"); }, fails_with("JSON"));
}

TEST(Candidates, AreNotSwappedByWhatSurroundsTheirNames) {
  for (const char* file : {"dog,\ncat,", "dog;\ncat", "dog :\ncat :", "\"dog\";;\n'cat',"}) {
    EXPECT_THAT(words({"cat", "dog"}, file), ElementsAre("cat", "dog")) << file;
  }
  for (const char* file : {"dog puppy\ncat kitten", "a Dog.\nkitten", "(dog)\n(cat)"}) {
    EXPECT_THAT([&] { words({"cat", "dog"}, file); }, fails_with("line 1 names the class \"dog\"")) << file;
  }
  EXPECT_THAT([] { words({"cat", "sea_lion"}, "big sea-lion\nkitten"); }, fails_with("names the class \"sea_lion\""));
  for (const char* file : {"1. dog\n2. cat", "- dog\n- cat"}) {
    EXPECT_THAT([&] { words({"cat", "dog"}, file); }, fails_with("marks of such a list")) << file;
  }
  EXPECT_THAT(words({"cat", "dog"}, "dogged feline\ndog after a cat"), ElementsAre("dogged feline", "dog after a cat"));
}

TEST(Candidates, RefuseAThirdColumn) {
  for (const char* file : {"n02119789 1 kit_fox\nn01440764 2 tench", "0,n01440764,tench\n1,n02119789,kit fox",
                           "0 n01440764 tench\n1 n02119789 kit fox", "0\ttench\t50\n1\tfox\t50", "a, b, c\nd, e, f"}) {
    for (const Texts& classes : {Texts{}, Texts{"0", "1", "a"}, Texts{"n01440764", "n02119789", "a"}}) {
      EXPECT_THAT([&] { words(classes, file); }, fails_with("line 1 has more than two columns")) << file;
    }
  }
  EXPECT_THAT(words({"0", "1"}, "0,10 euro note\n1 \"20 euro note\""), ElementsAre("10 euro note", "20 euro note"));
}

TEST(Candidates, NameTheCureForFoldersThatAreNoClasses) {
  EXPECT_THAT([] { words({"day1", "day2"}, "cat\ndog\neel"); }, fails_with("--label-from none"));
  EXPECT_THAT([] { words({"day1", "day2"}, "cat\tkitten\ndog\tpuppy"); }, fails_with("--label-from none"));
}

TEST(Candidates, KeepTheirNumbersAndLoseTheirKeysWithoutLabels) {
  EXPECT_THAT(words({}, "10 euro note\n20 euro note"), ElementsAre("10 euro note", "20 euro note"));
  EXPECT_THAT(words({}, "sea_lion,big seal\ncat: small tiger"), ElementsAre("big seal", "small tiger"));
  EXPECT_THAT(words({}, "\"red, green\"\n\"blue, grey\""), ElementsAre("red, green", "blue, grey"));
  EXPECT_THAT(words({}, "cat,\ndog;"), ElementsAre("cat", "dog"));
  EXPECT_THAT([] { words({}, "0 tench\n1 goldfish"); }, fails_with("may count the lines"));
  EXPECT_THAT([] { words({}, "sea_lion,big seal\ncat"); }, fails_with("line 2", "all lines alike"));
}

TEST(Candidates, AreTheFilesLinesForImagesWithoutLabels) {
  EXPECT_THAT(words({}, "cat\n7 up\nred, green"), ElementsAre("cat", "7 up", "red, green"));
  EXPECT_THAT(words({}, "n01440764 tench\nn01443537\tgoldfish"), ElementsAre("tench", "goldfish"));
  EXPECT_THAT([] { words({}, "id,name\n0,cat\n1,dog"); }, fails_with("line 1", "no header"));
  EXPECT_THAT([] { words({}, "cat, dog, eel"); }, fails_with("names one class"));
}

}  // namespace
}  // namespace throng
