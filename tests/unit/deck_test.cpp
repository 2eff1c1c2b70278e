#include <cstdlib>
#include <fstream>

#include "core/text.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/mutate.hpp"

namespace throng::test {
namespace {

using testing::ElementsAre;

TEST(Deck, TheReferencePageIsTheKeyTables) {
  EXPECT_EQ(read_file("docs/deck.md", "the page"), deck_reference()) << "run: throng keys > docs/deck.md";
}

TEST(Deck, EveryShippedOneParsesAndResolvesToItself) {
  for (const auto& file : std::filesystem::directory_iterator("inputs")) {
    if (file.path().extension() == ".json") continue;  // a model's configuration, for throng-import
    const std::string resolved = resolved_toml(load_deck(file.path()));
    EXPECT_EQ(resolved_toml(parse_deck(resolved, "resolved.toml")), resolved) << file.path();
  }
}

TEST(Deck, TwoTowersDefaultToAdamWWithoutFlips) {
  const Deck deck = deck_with({"objective=clip"});
  EXPECT_EQ(deck.optimizer.kind, OptimizerKind::kAdamW);
  EXPECT_EQ(deck.optimizer.spare, SparedFromDecay::kVectors);
  EXPECT_EQ(deck.augment.flip, 0);
  EXPECT_EQ(resolved_toml(parse_deck(resolved_toml(deck), "resolved.toml")), resolved_toml(deck));
}

TEST(Deck, KnowsWhatOtherProgramsCallASetting) {
  for (const auto& [given, meant] : {std::pair("optimizer.backbone_lr=1", "mean optimizer.lr, which"),
                                     {"head.lr=1", "mean optimizer.head_lr_factor"},
                                     {"ema=0.9", "mean train.ema?"},
                                     {"train.EMA-decay=0.9", "mean train.ema,"},
                                     {"backbone.freeze_bn=true", "mean backbone.freeze_norm_stats?"}}) {
    EXPECT_THAT([assignment = given] { deck_with({assignment}); }, fails_with(meant));
  }
}

TEST(Deck, ListsEveryWrongKeyWithItsLineAndACure) {
  EXPECT_THAT(
      [] {
        parse_deck("[data]\ntrain = 'x'\nsize = 'big'\n[haed]\nm = 1\n[head]\nmargin = 'arcfase'\nsample_rate = 20\n",
                   "a.toml");
      },
      fails_with("a.toml, line 3", "a whole number", "line 5", "Did you mean head.m?", "line 7", "\"arcface\"",
                 "line 8", "(0, 1]"));
  EXPECT_THAT([] { parse_deck("seed = 1\nseed = \n", "a.toml"); }, fails_with("a.toml", "line 2"));
  EXPECT_THAT([] { parse_deck("[=]", "a.toml"); }, fails_with("a.toml", "line 1"));
  EXPECT_THAT([] { parse_deck("", "a.toml"); }, fails_with("data.train"));
  EXPECT_THAT([] { deck_with({"optimizer.lr=nan"}); }, fails_with("optimizer.lr", "command line"));
  EXPECT_THAT([] { deck_with({"optimizer.lr"}); }, fails_with("key=value"));
  EXPECT_THAT([] { deck_with({"train.batch=100", "train.micro_batch=32"}); }, fails_with("micro_batch", "100"));
}

TEST(Deck, RefusesAKeyThatTheObjectiveWouldIgnore) {
  const auto expect_refused = [](const std::string& key, std::vector<std::string> keys) {
    // A checkpoint's deck states every key, and must still parse.
    const std::string resolved = resolved_toml(deck_with(keys));
    EXPECT_EQ(resolved_toml(parse_deck(resolved, "resolved.toml")), resolved);
    keys.push_back(key);
    EXPECT_THAT([&] { deck_with(keys); }, fails_with(key.substr(0, key.find('=')) + " = ", "command line"));
  };
  for (const char* key : {"objective=distil", "distil.weight=2", "distil.mean=0.4"}) expect_refused(key, {});
  expect_refused("distil.loss=adadistill", {"distil.teacher=t"});
  for (const char* key : {"head.m=0.1", "head.state=bf16", "layout.head_ranks=1", "distil.weight=0"}) {
    expect_refused(key, {"distil.teacher=t", "objective=distil", "optimizer.kind=adamw"});
  }
  for (const char* key :
       {"head.margin=softmax", "head.smoothing=0.1", "head.sub_centres=3", "optimizer.head_lr_factor=2"}) {
    expect_refused(key, {"distil.teacher=t", "objective=distil", "distil.loss=adadistill"});
  }
  expect_refused("head.sub_centres=3", {"head.margin=softmax"});
}

TEST(Deck, OverridesNeedNoQuotesAndPathsExpand) {
  setenv("THRONG_TEST_ROOT", "/a b", 1);
  const Deck deck = deck_with({"head.margin=arcface", "output=${THRONG_TEST_ROOT}/7", "data.window=3MiB",
                               "backbone.widths=[8, 16]", "backbone.depths=[1,1]"});
  EXPECT_EQ(deck.head.m, 0.5);
  EXPECT_EQ(deck.output, "/a b/7");
  EXPECT_EQ(deck.data.window_bytes, 3 * kMiB);
  EXPECT_THAT(deck.backbone.widths, ElementsAre(8, 16));
  EXPECT_EQ(deck_with({"output=2024"}).output, "2024");
  EXPECT_THAT([] { deck_with({"output=${THRONG_TEST_UNSET}"}); }, fails_with("THRONG_TEST_UNSET"));
}

TEST(Deck, ASizeIsOneNumberOrAHeightAndAWidth) {
  for (const std::string size : {"[256, 128]", "256,128", "256x128", "'256 X 128'", "256\u00D7128", "(256, 128)"}) {
    const Deck deck = deck_with({"data.size=" + size});
    EXPECT_EQ(deck.data.framing.size, (ImageSize{256, 128})) << size;
    EXPECT_THAT(resolved_toml(deck), testing::HasSubstr("\nsize = [256, 128]\n"));
  }
  EXPECT_EQ(resolved_toml(deck_with({"data.size=[64, 64]"})), resolved_toml(deck_with({"data.size=64"})));
  EXPECT_EQ(deck_with({"data.size=1,024"}).data.framing.size, ImageSize::square(1024));
  for (const std::string size : {"[3, 224, 224]", "[]", "256x", "[256, 7]", "4097", "-112", "112.5", "true"}) {
    EXPECT_THAT([&] { deck_with({"data.size=" + size}); }, fails_with("data.size", "[height, width]")) << size;
  }
  EXPECT_THAT([] { deck_with({"data.size=[36, 8]", "backbone.arch=vit_t"}); }, fails_with("data.size", "patch"));
  EXPECT_THAT([] { parse_deck("[data]\nsize = 256x128", "a.toml"); }, fails_with("line 2", "[height, width]"));
}

TEST(Deck, IsReadHoweverItWasSaved) {
  const Path path = scratch_folder() / "deck.toml";
  for (const std::string text :
       {"\xEF\xBB\xBF[data]\r\n\r\ntrain = 'zo\xC3\xAB'\r\n", "[data]\rtrain\t=\t\"zo\xEB\""}) {
    std::ofstream(path, std::ios::binary) << text;
    EXPECT_EQ(load_deck(path).data.train.at(0), "zo\xC3\xAB");
  }
}

TEST(Deck, OnlyKeysThatDefineARunCountAsChanges) {
  EXPECT_THAT(recipe_changes(deck_with({}),
                             deck_with({"optimizer.lr=0.2", "output=b", "train.max_steps=3", "layout.head_ranks=1",
                                        "log.every_steps=5", "checkpoint.keep=9", "watchdog.timeout_s=9"})),
              ElementsAre("optimizer.lr was 0.1 and is now 0.2"));
}

TEST(Deck, IsParsedOrRefusedAfterAnyDamage) {
  const std::string whole = read_file("tests/fixtures/small.toml", "the deck");
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    try {
      parse_deck(decode_text(mutated(whole, trial)), "a.toml");
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::HasSubstr("a.toml"));
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace throng::test
