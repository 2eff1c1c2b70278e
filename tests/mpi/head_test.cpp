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
    std::vector<double> all(head.shape().classes * mine.columns);
    copy(mine, host_buffer(all, mine.columns).slice(head.shape().mine));
    world().all_reduce(host_buffer(all), Reduction::kSum);
    return all;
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
    copy(host_buffer(centres, stored.weights.columns).slice(rig.head.shape().mine), stored.weights);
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

TEST(Head, ALopsidedBatchGetsTheSameResultInFewerTiles) {
  for (const char* more : {"train.precision=fp32", "train.precision=bf16", "train.precision=fp16"}) {
    const Deck deck = deck_with({"train.batch=96", "backbone.embedding=8", "head.sample_rate=0.05", "head.tile=32",
                                 "head.scale=8", "head.smoothing=0.1", more});
    HeadShape roomy(deck, {600, world().rank(), world().size(), 48, 2});
    roomy.tiles = roomy.most_slots() / roomy.tile;
    HeadShape tight = roomy;
    tight.tiles = 1;
    ASSERT_GE(roomy.tiles, 3);
    expect_close(after_lopsided_steps(deck, tight), after_lopsided_steps(deck, roomy), roomy.keeps_tiles ? 1e-2 : 1e-6);
  }
}

TEST(Head, IdleRowsEqualDenseSgdAcrossASweep) {
  const HeadTrial trial{
      .classes = 60, .rounds = 1, .steps = world().size() < 3 ? IdleTable::kMostEntries + 20 : 40, .lr = 0.002};
  EXPECT_LT(trial_error({"train.batch=2", "head.sample_rate=0.05", "head.scale=2", "backbone.embedding=8"}, trial),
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

TEST(Head, ACheckpointRestoresItAndExportsCentresThatHaveCaughtUp) {
  const Deck deck = deck_with({"train.batch=4", "backbone.embedding=6", "head.sample_rate=0.2", "head.margin=adaface"});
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
  EXPECT_THAT([&] { restore_head(reader, world(), &other.head); }, test::fails_with<AgreedError>("42 x 6"));
}

}  // namespace
}  // namespace throng
