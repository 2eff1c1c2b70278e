#include <nlohmann/json.hpp>
#include <numeric>

#include "objective/classes/head_checkpoint.hpp"
#include "objective/classes/reference.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using test::deck_with;
using test::device;
using test::world;

template <class T>
std::vector<T> flat(const nlohmann::json& rows) {
  std::vector<T> values;
  for (const auto& row : rows) values.insert(values.end(), row.begin(), row.end());
  return values;
}

void expect_close(const std::vector<double>& got, const std::vector<double>& wanted, double share_of_largest) {
  double largest = 0;
  for (const double value : wanted) largest = std::max(largest, std::abs(value));
  EXPECT_THAT(got, testing::Pointwise(testing::DoubleNear(largest * share_of_largest), wanted));
}

/// A head on all ranks, with the whole batch in one round.
struct Rig {
  Rig(const Deck& deck, const HeadShape& shape)
      : ranks(make_collectives(world(), device())), inputs(device()), head(deck, shape, device(), *ranks, inputs) {}
  Rig(const Deck& deck, int64_t classes)
      : Rig(deck, HeadShape(deck, {classes, world().rank(), world().size(), deck.train.batch})) {}

  std::vector<double> score(int64_t step, const std::vector<int64_t>& labels, const std::vector<float>& embeddings) {
    const Array in = to_device(device(), embeddings, head.shape().dimensions);
    const Array gradient(device(), DType::kFloat32, in.rows, in.columns);
    inputs.set({.step = step});
    head.begin_step(labels);
    head.score(0, in, gradient);
    ranks->wait(ranks->all_reduce(gradient, Reduction::kSum));
    return to_vector<double>(gradient);
  }

  void update(double lr) {
    inputs.set({.step = inputs.on_host().step, .lr = lr});
    head.update();
  }

  void train(Range steps) {
    const HeadShape& shape = head.shape();
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      std::vector<int64_t> labels(shape.rows());
      std::vector<float> embeddings(shape.rows() * shape.dimensions);
      for (size_t i = 0; i < labels.size(); ++i) labels[i] = Random(1, "labels", step).below(i, shape.classes);
      for (size_t i = 0; i < embeddings.size(); ++i) embeddings[i] = Random(1, "values", step).normal(i);
      score(step, labels, embeddings);
      update(0.01);
    }
  }

  std::vector<double> whole(Buffer mine) const {
    std::vector<double> all(head.shape().classes * head.shape().sub_centres * mine.columns);
    copy(mine, host_buffer(all, mine.columns).slice(head.shape().centre_rows()));
    world().all_reduce(host_buffer(all), Reduction::kSum);
    return all;
  }

  /// `all` has the centres of all ranks.
  void set_centres(const std::vector<float>& all) const {
    const Buffer weights = head.store().centres().weights;
    copy(host_buffer(all, weights.columns).slice(head.shape().centre_rows()), weights);
  }

  std::unique_ptr<Collectives> ranks;
  StepInputs inputs;
  ShardedHead head;
};

Deck golden_deck(const nlohmann::json& golden, const nlohmann::json& one) {
  const std::string name = one.at("name");
  std::vector<std::string> keys{"head.margin=" + name.substr(0, 7), "optimizer.weight_decay=0",
                                fmt::format("train.batch={}", golden.at("labels").size()),
                                fmt::format("backbone.embedding={}", golden.at("embeddings").at(0).size())};
  for (const char* key : {"m", "scale", "filter", "h", "alpha"}) {
    if (one.contains(key)) keys.push_back(fmt::format("head.{}={}", key, one.at(key).dump()));
  }
  if (name.ends_with("unit_slope")) keys.emplace_back("head.gradient=unit_slope");
  return deck_with(keys);
}

NormStatistics statistics_of(const nlohmann::json& stored) { return {stored.at(0), stored.at(1)}; }

/// In tiles of four classes. The first `empty` ranks get none.
HeadShape golden_shape(const Deck& deck, int64_t classes, int empty) {
  HeadShape shape(deck, {classes, world().rank(), world().size(), deck.train.batch});
  shape.mine = shape.rank < empty ? Range{} : Partition(classes, shape.ranks - empty)[shape.rank - empty];
  shape.tile = 4;
  shape.tiles = ceil_div(shape.mine.size(), shape.tile);
  return shape;
}

void expect_golden_cases(int empty_shards) {
  const auto golden = nlohmann::json::parse(read_file("tests/golden/head.json", "the golden values"));
  const auto labels = golden.at("labels").get<std::vector<int64_t>>();
  const auto embeddings = flat<float>(golden.at("embeddings"));
  const auto centres = flat<float>(golden.at("centres"));
  ASSERT_EQ(golden.at("cases").size(), 7);
  for (const auto& one : golden.at("cases")) {
    SCOPED_TRACE(one.at("name").get<std::string>());
    const Deck deck = golden_deck(golden, one);
    Rig rig(deck, golden_shape(deck, std::ssize(golden.at("centres")), empty_shards));
    const kernels::Centres& stored = rig.head.store().centres();
    rig.set_centres(centres);
    const bool is_adaface = one.contains("stats_before");
    if (is_adaface) rig.head.set_norm_statistics(statistics_of(one.at("stats_updated_and_used")));

    expect_close(rig.score(1, labels, embeddings), flat<double>(one.at("d_embeddings")), 2e-5);
    EXPECT_NEAR(rig.head.report().loss, one.at("loss").get<double>(), 2e-6 * one.at("loss").get<double>());
    if (is_adaface) rig.head.set_norm_statistics(statistics_of(one.at("stats_before")));
    rig.update(0.1);
    expect_close(rig.whole(stored.momentum), flat<double>(one.at("d_centres")), 2e-5);
    if (!is_adaface) continue;
    EXPECT_NEAR(rig.head.norm_statistics().mean, statistics_of(one.at("stats_updated_and_used")).mean, 1e-5);
    EXPECT_NEAR(rig.head.norm_statistics().std, statistics_of(one.at("stats_updated_and_used")).std, 1e-5);
  }
}

TEST(Head, MatchesEveryGoldenCase) {
  for (int empty_shards = 0; empty_shards < world().size(); ++empty_shards) expect_golden_cases(empty_shards);
}

// The tests below lean on the reference.
TEST(Head, ReferenceMatchesEveryGoldenCase) {
  const auto golden = nlohmann::json::parse(read_file("tests/golden/head.json", "the golden values"));
  std::vector<int64_t> all(golden.at("centres").size());
  std::iota(all.begin(), all.end(), 0);
  for (const auto& one : golden.at("cases")) {
    Deck deck = golden_deck(golden, one);
    if (one.contains("stats_before")) {
      deck.head.norm_mean = statistics_of(one.at("stats_updated_and_used")).mean;
      deck.head.norm_std = statistics_of(one.at("stats_updated_and_used")).std;
    }
    const ReferenceResult got = reference_head(deck.head, flat<double>(golden.at("embeddings")),
                                               golden.at("labels").get<std::vector<int64_t>>(),
                                               flat<double>(golden.at("centres")), deck.backbone.embedding, all);
    EXPECT_NEAR(got.loss, one.at("loss").get<double>(), 1e-6);
    expect_close(got.embedding_gradient, flat<double>(one.at("d_embeddings")), 1e-6);
    expect_close(got.centre_gradient, flat<double>(one.at("d_centres")), 1e-6);
  }
}

double trial_error(std::vector<std::string> keys, const HeadTrial& trial = {}) {
  keys.insert(keys.begin(), {"train.batch=12", "backbone.embedding=24", "head.sample_rate=0.3", "head.tile=32",
                             "head.scale=16", "optimizer.weight_decay=0.05"});
  return head_error_against_reference(deck_with(keys), trial, device(), *make_collectives(world(), device()));
}

TEST(Head, FollowsTheReferenceWithEveryLossAndOptimiser) {
  for (const std::vector<std::string>& keys : std::vector<std::vector<std::string>>{
           {"head.margin=cosface"},
           {"head.margin=cosface", "optimizer.head_lr_factor=4"},
           {"head.margin=cosface", "head.filter=0.2"},
           {"head.margin=cosface", "head.update=sampled"},
           {"head.margin=cosface", "head.sample_rate=1"},
           {"head.margin=cosface", "head.sample_rate=0.001"},
           {"head.margin=arcface", "head.smoothing=0.1"},
           {"head.margin=arcface", "head.gradient=unit_slope"},
           {"head.margin=adaface", "head.norm_mean=4.5", "head.norm_std=0.5", "head.alpha=0.5"},
           {"head.margin=softmax", "head.smoothing=0.1"},
           {"optimizer.kind=adamw", "optimizer.eps=1e-4"}}) {
    EXPECT_LT(trial_error(keys, {.lr = 0.002}), 1e-4) << testing::PrintToString(keys);
  }
}

TEST(Head, TakesShardsThatAreEmptyOrHoldEveryLabel) {
  for (const int64_t classes : {2, 3}) {
    for (const char* margin : {"head.margin=cosface", "head.margin=arcface", "head.margin=adaface"}) {
      EXPECT_LT(trial_error({margin}, {.classes = classes, .lr = 0.001}), 1e-4) << classes << margin;
    }
  }
}

TEST(Head, KeptSixteenBitTilesFollowTheReference) {
  for (const char* more : {"head.recompute=false", "head.recompute=true", "head.smoothing=0.1", "head.state=bf16"}) {
    EXPECT_LT(trial_error({"train.precision=bf16", more}, {.lr = 0.002}), 2e-2) << more;
  }
  EXPECT_LT(trial_error({"train.precision=fp16"}, {.lr = 0.002}), 2e-3);
}

/// Two steps on a batch whose labels all lie at the start of rank 0's classes. Returns the last step's gradient of the
/// embeddings, and then the centres.
std::vector<double> after_lopsided_steps(const Deck& deck, HeadShape shape) {
  Rig rig(deck, shape);
  std::vector<int64_t> labels(shape.rows());
  std::iota(labels.begin(), labels.end(), 0);
  std::vector<float> values(shape.rows() * shape.dimensions);
  for (size_t i = 0; i < values.size(); ++i) values[i] = Random(1, "values").normal(i);
  const Array embeddings = to_device(device(), values, shape.dimensions);
  const Array gradient(device(), DType::kFloat32, embeddings.rows, embeddings.columns);
  for (const int64_t step : {1, 2}) {
    rig.inputs.set({.step = step});
    rig.head.begin_step(labels);
    for (int64_t round = 0; round < shape.rounds; ++round) {
      const Range rows = Partition(shape.rows(), shape.rounds)[round];
      rig.head.score(round, embeddings.slice(rows), gradient.slice(rows));
    }
    rig.ranks->synchronise();  // as a step does, before the staging memory is filled again
    rig.update(0.002);
  }
  rig.ranks->wait(rig.ranks->all_reduce(gradient, Reduction::kSum));
  std::vector<double> result = to_vector<double>(gradient);
  for (const double value : rig.whole(rig.head.store().centres().momentum)) result.push_back(value / 100);
  return result;
}

void expect_lopsided_like_roomy(const char* sub_centres) {
  for (const char* more : {"train.precision=fp32", "train.precision=bf16", "train.precision=fp16"}) {
    const Deck deck = deck_with({"train.batch=96", "backbone.embedding=8", "head.sample_rate=0.05", "head.tile=32",
                                 "head.scale=8", "head.smoothing=0.1", sub_centres, more});
    HeadShape roomy(deck, {600, world().rank(), world().size(), 48, 2});
    roomy.tiles = roomy.most_slots() / roomy.tile;
    HeadShape tight = roomy;
    tight.tiles = 1;
    ASSERT_GE(roomy.tiles, 3);
    expect_close(after_lopsided_steps(deck, tight), after_lopsided_steps(deck, roomy), roomy.keeps_tiles ? 1e-2 : 1e-6);
  }
}

TEST(Head, ALopsidedBatchGetsTheSameResultInFewerTiles) { expect_lopsided_like_roomy("head.sub_centres=1"); }

TEST(Head, IdleRowsEqualDenseSgdAcrossASweep) {
  const HeadTrial trial{
      .classes = 60, .rounds = 1, .steps = world().size() < 3 ? IdleTable::kMostEntries + 20 : 40, .lr = 0.002};
  EXPECT_LT(trial_error({"train.batch=2", "head.sample_rate=0.05", "head.scale=2", "backbone.embedding=8"}, trial),
            2e-4);
}

TEST(SubCentres, IdleOnesEqualDenseSgdAcrossASweep) {
  const HeadTrial trial{
      .classes = 60, .rounds = 1, .steps = world().size() == 1 ? IdleTable::kMostEntries + 20 : 20, .lr = 0.002};
  EXPECT_LT(trial_error({"train.batch=2", "head.sample_rate=0.05", "head.scale=2", "backbone.embedding=8",
                         "head.sub_centres=2"},
                        trial),
            2e-4);
}

// With one class there is no gradient, so each step only decays the centre, by a fraction of bf16's resolution. Unless
// the rounding is drawn afresh in each step, a value either never moves or moves every time.
TEST(Head, StepsBelowBf16sResolutionAddUpInEveryValue) {
  Rig rig(deck_with({"train.batch=2", "backbone.embedding=256", "head.state=bf16", "optimizer.momentum=0",
                     "optimizer.weight_decay=0.1"}),
          1);
  const std::vector<double> before = rig.whole(rig.head.store().centres().weights);
  rig.train({1, 201});
  const std::vector<double> after = rig.whole(rig.head.store().centres().weights);
  double squares = 0;
  for (size_t j = 0; j < before.size(); ++j)
    squares += std::pow(after[j] / before[j] - std::pow(1 - 0.01 * 0.1, 200), 2);
  EXPECT_LT(std::sqrt(squares / 256), 0.04);  // the rounding's own random walk gives 0.025, and the decay is 0.18
}

TEST(Head, EmptyRowsCountForNothing) {
  const std::vector<float> two{1, 2, 3, -1, 0, 2};
  const std::vector<float> padded{1, 2, 3, NAN, 7, 7, -1, 0, 2};
  Rig plain(deck_with({"train.batch=2", "backbone.embedding=3", "head.smoothing=0.1"}), 9);
  Rig holed(deck_with({"train.batch=3", "backbone.embedding=3", "head.smoothing=0.1"}), 9);
  std::vector<double> wanted = plain.score(1, {4, 8}, two);
  wanted.insert(wanted.begin() + 3, 3, 0.0);
  expect_close(holed.score(1, {4, kNoLabel, 8}, padded), wanted, 1e-5);
  EXPECT_NEAR(holed.head.report().loss, plain.head.report().loss, 1e-4);
  plain.update(0.1);
  holed.update(0.1);
  expect_close(holed.whole(holed.head.store().centres().weights), plain.whole(plain.head.store().centres().weights),
               1e-5);
}

TEST(Head, ANaNInOneEmbeddingReachesTheLoss) {
  Rig rig(deck_with({"train.batch=2", "backbone.embedding=2", "train.precision=bf16"}), 9);
  rig.score(1, {4, 8}, {1, 2, NAN, 1});
  EXPECT_TRUE(std::isnan(rig.head.report().loss));
}

TEST(Head, CountsTheClassesThatBeatTheLabelAcrossShards) {
  Rig rig(deck_with(
              {"train.batch=4", "backbone.embedding=1", "head.margin=softmax", "head.sample_rate=0.1", "head.tile=1"}),
          200);
  const Buffer weights = rig.head.store().centres().weights;
  std::vector<float> values = to_vector<float>(weights);
  for (int64_t row = 0; row < weights.rows; ++row) {
    values[row * weights.columns] = static_cast<float>(rig.head.shape().mine.begin + row);
  }
  copy(host_buffer(values), weights);
  const std::vector<float> embeddings{1, 1, -1, 0};
  EXPECT_THAT(rig.head.count_better_classes(host_buffer(embeddings), std::vector<int64_t>{199, 195, 70, 3}),
              testing::ElementsAre(0, 4, 70, 199));
}

/// A head of 42 classes is refused with `other_shape`.
void expect_checkpoint_to_restore(const char* sub_centres, const char* other_shape) {
  const Deck deck =
      deck_with({"train.batch=4", "backbone.embedding=6", "head.sample_rate=0.2", "head.margin=adaface", sub_centres});
  const Path path = test::scratch_folder() / "head.h5";
  Rig first(deck, 41);
  first.train({1, 6});
  CheckpointWriter writer(world(), path);
  save_head(writer, first.head.shape(), &first.head);
  writer.commit({});

  const CheckpointReader reader(path);
  Rig second(deck, 41);
  restore_head(reader, world(), &second.head);
  kernels::catch_up_centres(second.head.store().centres(), {});
  std::vector<double> exported;
  read_centres(reader, 6, [&](Range /*rows*/, Buffer slab) { exported = to_vector<double>(slab); });
  expect_close(exported, second.whole(second.head.store().centres().weights), 1e-6);
  EXPECT_NE(exported, first.whole(first.head.store().centres().weights));

  restore_head(reader, world(), &second.head);
  first.train({6, 9});
  second.train({6, 9});
  EXPECT_EQ(second.whole(second.head.store().centres().weights), first.whole(first.head.store().centres().weights));
  Rig other(deck, 42);
  EXPECT_THAT([&] { restore_head(reader, world(), &other.head); }, test::fails_with<AgreedError>(other_shape));
  Rig of_two(deck_with({"train.batch=4", "backbone.embedding=6", "head.sub_centres=2"}), 41);
  EXPECT_THAT([&] { restore_head(reader, world(), &of_two.head); }, test::fails_with<AgreedError>("41 x 2 x 6"));
}

TEST(Head, ACheckpointRestoresItAndExportsCentresThatHaveCaughtUp) {
  expect_checkpoint_to_restore("head.sub_centres=1", "42 x 6");
}

TEST(SubCentres, ACheckpointRestoresAndExportsThem) {
  expect_checkpoint_to_restore("head.sub_centres=3", "42 x 3 x 6");
}

// Two classes in a plane. The sample lies along x, and the nearest centres are at cosines of 0.8 and 0.6. The others
// are longer, so they would win by their products.
TEST(SubCentres, TheReferenceTakesEachClassesHighestCosine) {
  const Deck deck = deck_with({"head.sub_centres=2", "head.scale=10", "head.m=0.1"});
  const std::vector<double> centres{30, 40, 0.8, 0.6, 0.6, -0.8, 5, 12};
  const ReferenceResult got = reference_head(deck.head, std::vector<double>{2, 0}, std::vector<int64_t>{0}, centres, 2,
                                             std::vector<int64_t>{0, 1});
  const double other = 1 / (1 + std::exp(7.0 - 6.0));
  const double pull = 10 * other;
  EXPECT_NEAR(got.loss, -std::log(1 - other), 1e-12);
  expect_close(got.embedding_gradient, {0, -pull * (0.6 + 0.8) / 2}, 1e-7);
  expect_close(got.centre_gradient, {0, 0, -pull * 0.36, pull * 0.48, pull * 0.64, pull * 0.48, 0, 0}, 1e-7);
}

TEST(SubCentres, FollowTheReferenceWithEveryLossAndOptimiser) {
  for (std::vector<std::string> keys : std::vector<std::vector<std::string>>{
           {"head.margin=cosface"},
           {"head.filter=0.3"},
           {"head.update=sampled"},
           {"head.sample_rate=1", "head.tile=0"},
           {"head.sample_rate=0.001"},
           {"head.margin=arcface", "head.smoothing=0.1"},
           {"head.margin=arcface", "head.gradient=unit_slope", "head.sub_centres=2"},
           {"head.margin=adaface", "head.norm_mean=4.5", "head.norm_std=0.5", "head.alpha=0.5", "head.sub_centres=7"},
           {"optimizer.kind=adamw", "optimizer.eps=1e-4"}}) {
    keys.insert(keys.begin(), "head.sub_centres=3");
    EXPECT_LT(trial_error(keys, {.lr = 0.002}), 1e-4) << testing::PrintToString(keys);
  }
  EXPECT_LT(trial_error({"head.sub_centres=3", "head.smoothing=0.1"}, {.classes = 2, .lr = 0.001}), 1e-4);
}

TEST(SubCentres, SixteenBitTilesFollowTheReference) {
  const HeadTrial trial{.lr = 0.0005, .has_clear_winners = true};
  for (const char* more : {"head.recompute=false", "head.recompute=true", "head.smoothing=0.1", "head.state=bf16"}) {
    EXPECT_LT(trial_error({"head.sub_centres=3", "train.precision=bf16", more}, trial), 2e-2) << more;
  }
  EXPECT_LT(trial_error({"head.sub_centres=3", "train.precision=fp16"}, trial), 2e-3);
}

TEST(SubCentres, ALopsidedBatchGetsTheSameResultInFewerTiles) { expect_lopsided_like_roomy("head.sub_centres=3"); }

TEST(SubCentres, OfEqualOnesTheFirstTakesTheWholeGradient) {
  for (const char* precision : {"train.precision=fp32", "train.precision=bf16"}) {
    std::vector<std::string> keys{"train.batch=2",      "backbone.embedding=3",     "head.scale=4",
                                  "head.smoothing=0.1", "optimizer.weight_decay=0", precision};
    Rig single(deck_with(keys), 9);
    keys.emplace_back("head.sub_centres=2");
    Rig twins(deck_with(keys), 9);
    const std::vector<double> centres = single.whole(single.head.store().centres().weights);
    std::vector<float> doubled(2 * centres.size());
    for (size_t i = 0; i < doubled.size(); ++i) doubled[i] = static_cast<float>(centres[i / 6 * 3 + i % 3]);
    twins.set_centres(doubled);

    const std::vector<float> embeddings{1, 2, 3, -1, 0, 2};
    expect_close(twins.score(1, {4, 8}, embeddings), single.score(1, {4, 8}, embeddings), 1e-5);
    EXPECT_NEAR(twins.head.report().loss, single.head.report().loss, 1e-5);
    single.update(0.1);
    twins.update(0.1);
    const std::vector<double> gradient = single.whole(single.head.store().centres().momentum);
    std::vector<double> wanted(2 * gradient.size());
    for (size_t i = 0; i < gradient.size(); ++i) wanted[i / 3 * 6 + i % 3] = gradient[i];
    expect_close(twins.whole(twins.head.store().centres().momentum), wanted, 1e-5);
  }
}

// In bf16 both cosines round to 1. The loss has the second centre's, so that one must get the gradient.
TEST(SubCentres, TheTargetsWinnerIsChosenInFullPrecision) {
  Rig rig(deck_with({"train.batch=2", "backbone.embedding=2", "head.sub_centres=2", "head.scale=1",
                     "optimizer.weight_decay=0", "train.precision=bf16"}),
          2);
  rig.set_centres({1, 0.02F, 1, 0.01F, 0, 1, -1, 1});
  rig.score(1, {0, kNoLabel}, {1, 0, NAN, NAN});
  rig.update(0.1);
  const std::vector<double> gradient = rig.whole(rig.head.store().centres().momentum);
  EXPECT_EQ(gradient[1], 0);
  EXPECT_GT(gradient[3], 1e-3);
}

TEST(SubCentres, AClassThatBeatsTheLabelCountsOnce) {
  Rig rig(
      deck_with({"train.batch=3", "backbone.embedding=2", "head.sub_centres=3", "head.sample_rate=0.1", "head.tile=1"}),
      100);
  // Two of class c's centres are near the angle 0.3 + c / 100, and the remaining one points far away.
  std::vector<float> centres;
  for (int c = 0; c < 100; ++c) {
    for (int k = 0; k < 3; ++k) {
      const double angle = k == c % 3 ? 3 : 0.3 + c / 100.0 + k / 1000.0;
      centres.insert(centres.end(), {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))});
    }
  }
  rig.set_centres(centres);
  const std::vector<float> embeddings{1, 0, 1, 0, 0, 1};
  EXPECT_THAT(rig.head.count_better_classes(host_buffer(embeddings, 2), std::vector<int64_t>{0, 70, 89}),
              testing::ElementsAre(0, 70, 10));
}

}  // namespace
}  // namespace throng
