#include "eval/pairs/verification.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "eval/pairs/pair_set.hpp"
#include "eval/pairs/roc.hpp"
#include "formats/tables/pair_list.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using testing::ElementsAre;

TEST(Verification, GivesTheGoldenAccuracy) {
  const auto golden = nlohmann::json::parse(read_file("tests/golden/verification.json", "the golden values"));
  std::vector<double> distances(golden["same"].size());
  for (size_t i = 0; i < distances.size(); ++i) {
    distances[i] =
        squared_distance(golden["first"][i].get<std::vector<float>>(), golden["second"][i].get<std::vector<float>>());
  }
  const FoldAccuracy got = ten_fold_accuracy(distances, golden["same"]);
  EXPECT_EQ(nlohmann::json(got.folds), golden["fold_accuracy"]);
  EXPECT_NEAR(got.mean, golden["accuracy"], 1e-14);
  EXPECT_NEAR(got.deviation, golden["std"], 1e-14);
}

nlohmann::json metrics_of_two_distances(double genuine, double impostor) {
  std::vector<double> distances;
  std::vector<bool> same;
  for (int pair = 0; pair < 200; ++pair) {
    same.push_back(pair % 2 == 0);
    distances.push_back(same.back() ? genuine : impostor);
  }
  return verification_metrics(distances, same);
}

TEST(Verification, EqualScoresAreChanceAndSeparatedOnesPerfect) {
  const nlohmann::json equal = metrics_of_two_distances(0, 0);
  const nlohmann::json separated = metrics_of_two_distances(0.5, 2);
  for (const auto& [key, chance] : {std::pair{"accuracy", 0.5}, {"auc", 0.5}, {"TAR@FAR=1e-2", 0.0}}) {
    EXPECT_EQ(equal[key], chance) << key;
    EXPECT_EQ(separated[key], 1) << key;
  }
  EXPECT_FALSE(equal.contains("TAR@FAR=1e-3")) << "100 impostor pairs cannot resolve it";
  EXPECT_EQ(separated["roc"].front(), nlohmann::json({0.01, 1.0}));
}

TEST(Verification, OneKindOfPairHasAnAccuracyAndNoCurve) {
  const nlohmann::json metrics = verification_metrics({0.3, 0.3, 0.3}, {true, true, true});
  EXPECT_EQ(metrics["accuracy"], 1);
  EXPECT_TRUE(metrics["auc"].is_null());
}

TEST(Verification, AThresholdKeepsTheRateWhereScoresTie) {
  // Five mismatches, of which two tie with each other and with a match.
  const std::vector<double> distances{0.2, 0.6, 0.6, 1.0, 1.4, /*matches:*/ 0.1, 0.5, 0.6, 1.2};
  const std::vector<bool> same{false, false, false, false, false, true, true, true, true};
  const PairOperatingPoint tied = operating_point(distances, same, 0.4).value();
  EXPECT_EQ(std::pair(tied.tar, tied.false_accepts), std::pair(0.5, int64_t{1})) << "the tie would make it 3 of 5";
  EXPECT_NEAR(cosine_at(tied.threshold), 0.700001, 1e-12);
  const PairOperatingPoint looser = operating_point(distances, same, 0.6).value();
  EXPECT_EQ(std::pair(looser.tar, looser.false_accepts), std::pair(0.75, int64_t{3}));
  EXPECT_FALSE(operating_point(distances, same, 0.19));
  EXPECT_FALSE(operating_point({1, 2}, {false, false}, 0.5));
  EXPECT_FALSE(operating_point({1, 2}, {true, true}, 0.5));
}

TEST(Verification, AThresholdSeparatesTheNearestScores) {
  for (const double match : {1 - 1e-6, std::nextafter(1.0, 0.0)}) {
    const double threshold = operating_point({match, 0.5, 1}, {true, false, false}, 0.5).value().threshold;
    EXPECT_LT(match, threshold);
    EXPECT_LE(threshold, 1);
  }
}

TEST(Roc, ReadsWithinTheRateOrAtTheNearestCorner) {
  const Roc roc({0.9, 0.7, 0.7, 0.2}, {0.8, 0.7, 0.1, 0.1, 0.0});
  EXPECT_DOUBLE_EQ(roc.area(), (5 + 3.5 + 3.5 + 3) / 20);
  EXPECT_EQ(roc.tar_within(0.39), 0.25);
  EXPECT_EQ(roc.tar_within(0.4), 1);
  EXPECT_EQ(roc.tar_nearest(0.29), 0.25);
  EXPECT_EQ(roc.tar_nearest(0.31), 1);
  EXPECT_EQ(allowed_false_accepts(1e-6, 7'000'000), 7);
}

PairList list_of(std::string_view text) {
  const Path path = test::scratch_folder() / "pairs.txt";
  write_file(path, text);
  return read_pair_list(path);
}

TEST(PairList, NamesEachImageOnce) {
  const PairList list = list_of("2\t1\nAl\t1\t12\nAl\t1\tBo\t3\r\n\nBo 3 4\nBo\t4\tAl\t12\n");
  EXPECT_THAT(list.names, ElementsAre("Al/Al_0001.jpg", "Al/Al_0012.jpg", "Bo/Bo_0003.jpg", "Bo/Bo_0004.jpg"));
  EXPECT_EQ(nlohmann::json(list.pairs), nlohmann::json::parse("[[0,1],[0,2],[2,3],[3,1]]"));
  EXPECT_THAT(list.same, ElementsAre(true, false, true, false));
}

TEST(PairList, DealsAListWithoutFoldsEvenly) {
  const PairList list = list_of("2\nA 1 2\nB 1 2\nA 1 B 1\nA 2 B 2\n");
  EXPECT_EQ(nlohmann::json(list.pairs), nlohmann::json::parse("[[0,1],[0,2],[2,3],[1,3]]"));
  EXPECT_THAT(list.same, ElementsAre(true, false, true, false));
}

TEST(PairList, TakesFileNamesUnderAHeading) {
  const PairList list = list_of("left,right,same\na/x.png,b/y z.jpg,0\na/x.png,a/w.png,TRUE\nc/1.jpg,a/w.png,-1\n");
  EXPECT_THAT(list.names, ElementsAre("a/x.png", "b/y z.jpg", "a/w.png", "c/1.jpg"));
  EXPECT_THAT(list.same, ElementsAre(false, true, false));
}

TEST(PairList, RefusesWhatWouldShiftTheFolds) {
  EXPECT_THAT([] { list_of("10 300\nA 1 2\n"); }, test::fails_with("has 1 pairs", "promises 6000"));
  EXPECT_THAT([] { list_of("A 1 2\nB 1\n"); }, test::fails_with("pairs.txt, line 2", "not a pair"));
  EXPECT_THAT([] { list_of("A 1 x\nB 1 2\n"); }, test::fails_with("line 1"));
  EXPECT_THAT([] { list_of(""); }, test::fails_with("holds no pairs"));
}

TEST(PairList, SetsThatShareAStemKeepTheirPaths) {
  EXPECT_THAT(set_names({"v/lfw.bin", "a/pairs.txt", "b/pairs.txt", "data/test/", "b/pairs.txt"}),
              ElementsAre("lfw", "a/pairs.txt", "b/pairs.txt", "test", "b/pairs.txt (2)"));
}

}  // namespace
}  // namespace throng
