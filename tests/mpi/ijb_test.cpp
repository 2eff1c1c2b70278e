#include <fstream>
#include <nlohmann/json.hpp>

#include "core/units.hpp"
#include "eval/ijb/ijb_set.hpp"
#include "eval/ijb/open_set.hpp"
#include "support/fixture.hpp"
#include "support/io_counts.hpp"

namespace throng {
namespace {

using test::world;

/// A set of the two templates 10 and 20, whose images are empty files.
Path make_set(const std::string& pairs) {
  Path root = test::scratch_folder();
  world().agree_on_root([&] {
    for (const char* folder : {"meta", "loose_crop"}) std::filesystem::create_directory(root / folder);
    for (const char* image : {"a.jpg", "b.jpg"}) std::ofstream(root / "loose_crop" / image) << "";
    std::ofstream(root / "meta/ijbc_name_5pts_score.txt")
        << "a.jpg 1 2 3 4 5 6 7 8 9 10 1\nb.jpg 1 2 3 4 5 6 7 8 9 10 1\n";
    std::ofstream(root / "meta/ijbc_face_tid_mid.txt") << "a.jpg 10 1\nb.jpg 20 2\n";
    std::ofstream(root / "meta/ijbc_template_pair_label.txt") << pairs;
  });
  return root;
}

/// Rows of 128 bytes, of which every tenth is a genuine pair.
std::string padded_pairs(int64_t count) {
  std::string rows;
  for (int64_t i = 0; i < count; ++i) rows += fmt::format("10 20 {:<120}\r\n", i % 10 == 0 ? 1 : 0);
  return rows;
}

int64_t pairs_of_all_ranks(const std::vector<int32_t>& mine) {
  return world().all_reduce<int64_t>(std::ssize(mine) / 2, Reduction::kSum);
}

TEST(IjbPairs, ARankReadsOnlyItsShareOfTheList) {
  const std::string pairs = padded_pairs(40'000);
  const Path root = make_set(pairs);
  const int64_t before = test::io_count("rchar");
  const IjbSet set = read_ijb_set(root, world());
  // Beyond its share, a rank reads 256 KiB at the top of the list and at each end of the share.
  EXPECT_LT(test::io_count("rchar") - before, std::ssize(pairs) / world().size() + 800 * kKiB);
  EXPECT_EQ(pairs_of_all_ranks(set.genuine_pairs), 4'000);
  EXPECT_EQ(pairs_of_all_ranks(set.impostor_pairs), 36'000);
}

TEST(IjbPairs, ATitleAndAHeaderMayFallInAnyShare) {
  const IjbSet set = read_ijb_set(make_set("The pairs\n\nfirst second label\n10 20 1\n20 10 0"), world());
  EXPECT_EQ(pairs_of_all_ranks(set.genuine_pairs), 1);
  EXPECT_EQ(pairs_of_all_ranks(set.impostor_pairs), 1);
}

TEST(IjbPairs, AnErrorNamesTheFirstBadLineOfTheWholeList) {
  for (const int64_t good : {1, 2'500, 5'000}) {
    const Path root = make_set("\n" + padded_pairs(good) + "a b c\n" + padded_pairs(5'000 - good) + "10 30 1\n");
    EXPECT_THAT([&] { read_ijb_set(root, world()); },
                test::fails_with<AgreedError>(fmt::format("line {}: a row must be two templates", good + 2)));
  }
}

/// A gallery of the subjects 0 and 1, along the two axes: a probe's two values are its scores against them.
nlohmann::json search_open_set(const std::vector<float>& probes, const std::vector<int64_t>& subjects) {
  const HostEmbeddings queries("probes", probes, 2, subjects);
  const HostEmbeddings gallery("gallery", {1, 0, 0, 1}, 2, {0, 1});
  return open_set_metrics({queries, gallery, world(), test::device(), *make_collectives(world(), test::device())});
}

TEST(OpenSet, CountsAMateThatComesFirstAndBeatsAllButTheAllowedStrangers) {
  // The strangers' best scores are 1 to 200. An FPIR of 0.01 lets 199 and 200 pass, and 0.1 those from 181 up.
  std::vector<float> probes;
  std::vector<int64_t> subjects(200, 9);
  for (int score = 1; score <= 200; ++score) probes.insert(probes.end(), {0, static_cast<float>(score)});
  for (const float score : {198.5F, 198.0F, 180.5F, 180.0F}) probes.insert(probes.end(), {score, 0});
  probes.insert(probes.end(), {300, 301});  // a high score, but for the wrong subject
  subjects.resize(205, 0);
  const nlohmann::json expected{
      {"gallery", 2}, {"mated", 5}, {"non_mated", 200}, {"TPIR@FPIR=1e-2", 1.0 / 5}, {"TPIR@FPIR=1e-1", 3.0 / 5}};
  EXPECT_EQ(search_open_set(probes, subjects), expected);
}

TEST(OpenSet, HasNoFigureWithoutBothKindsOfProbe) {
  for (const int64_t subject : {0, 9}) EXPECT_TRUE(search_open_set({1, 0}, {subject}).at("TPIR@FPIR=1e-1").is_null());
}

}  // namespace
}  // namespace throng
