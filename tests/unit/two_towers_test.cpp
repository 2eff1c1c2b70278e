// An exported model of two towers, as the trainer calls it. tests/peers/make_two_towers.py has the model.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "comm/collectives.hpp"
#include "core/random.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/programs.hpp"
#include "tower/exported/captions.hpp"

namespace throng::test {
namespace {

using Json = nlohmann::json;
using Keys = std::vector<std::string>;
using Floats = std::vector<float>;
using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Not;
using testing::Pointwise;
using testing::UnorderedElementsAre;

constexpr int64_t kMicroBatch = 3;
constexpr int64_t kContext = 12;
constexpr int64_t kWidth = 8;       ///< of the table
constexpr int64_t kFeatures = 4;    ///< an embedding has these, and then as many random numbers
constexpr int64_t kDimensions = 8;  ///< of one side
constexpr int64_t kStart = 512;
constexpr int64_t kEnd = 513;

Deck deck_of(Keys keys) {
  keys.insert(keys.begin(), {"objective=siglip", "backbone.arch=exported", "backbone.init=m.pt2", "data.size=9",
                             "train.batch=6", "train.micro_batch=3"});
  return deck_with(keys);
}

std::shared_ptr<const TowerSpec> spec_of(const Keys& keys, std::string_view zip = golden_two_towers()) {
  return tower_spec(deck_of(keys), pt2::definition_of(pt2::Archive(zip, "m.pt2", pt2::Archive::Kind::kWhole)));
}

std::string_view golden_member(const char* member) {
  return pt2::Archive(golden_two_towers(), "m.pt2", pt2::Archive::Kind::kWhole).bytes(member);
}

/// The model with one value of a JSON member replaced.
std::string changed(const char* member, const char* place, const Json& value) {
  Json json = Json::parse(golden_member(member));
  json.at(Json::json_pointer(place)) = value;
  return with_member(golden_two_towers(), member, json.dump());
}

/// Its text side draws no random numbers, so that training may cut the captions.
std::string with_quiet_text() {
  return with_member(golden_two_towers(), pt2::kTextTrainingGraph.graph, golden_member(pt2::kTextGraph.graph));
}

Floats uniform(int64_t count, const Random& random) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = random.uniform(i, 0.1F, 1);
  return values;
}

/// A tower with made-up weights, and a batch of two micro-batches.
class Trial {
 public:
  explicit Trial(const Keys& keys = {}, std::string_view zip = golden_two_towers())
      : spec(spec_of(keys, zip)),
        tower(spec->for_training(deck_of(keys), device(), *ranks_)),
        embeddings(device(), DType::kFloat32, std::ssize(counts),
                   deck_of(keys).is_contrastive() ? 2 * kDimensions : kDimensions),
        gradient(to_device(device(), uniform(embeddings.size(), Random(1, "gradient")), embeddings.columns)) {
    Weights weights;
    for (const Entry& entry : spec->entries) weights.values.push_back(uniform(entry.size(), Random(1, entry.name)));
    tower->parameters.load(weights);

    const Random random(1, "samples");
    std::vector<uint8_t> pixels(counts.size() * tower->framing().size.bytes());
    for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = static_cast<uint8_t>(random.bits(i));
    for (const int64_t count : counts) {
      ids.push_back(kStart);
      for (int64_t i = 2; i < count; ++i) ids.push_back(random.below(std::ssize(ids), 4));  // so that many recur
      ids.push_back(kEnd);
      ids.resize(ids.size() + kContext - count);
    }
    pixels_ = to_device(device(), pixels, tower->framing().size.bytes());
    tokens_ = to_device(device(), ids, kContext);
  }

  Batch batch() const { return {{{kPixels, pixels_}, {kTokens, tokens_}, {kTokenCount, host_buffer(counts)}}}; }

  /// Both micro-batches wait for their gradient.
  Trial& step() {
    for (const int64_t micro : {0, 1}) tower->forward(inputs_, micro, samples(micro), embeddings.slice(rows(micro)));
    for (const int64_t micro : {0, 1}) backward(micro);
    return *this;
  }

  /// Both go forward twice.
  Trial& step_in_halves() {
    for (const int64_t micro : {0, 1}) {
      tower->forward_and_forget(inputs_, micro, samples(micro), embeddings.slice(rows(micro)));
    }
    for (const int64_t micro : {0, 1}) {
      tower->forward_again(inputs_, micro, samples(micro));
      backward(micro);
    }
    return *this;
  }

  int entry(const std::string& name) const {
    return static_cast<int>(std::ranges::find(spec->entries, name, &Entry::name) - spec->entries.begin());
  }
  Floats gradient_of(const std::string& name) const {
    return to_vector<float>(tower->parameters.part(tower->parameters.gradients, entry(name)));
  }
  Floats gradients() const { return to_vector<float>(tower->parameters.gradients); }
  Floats statistics() const { return to_vector<float>(tower->parameters.batch_statistics); }

 private:
  static Range rows(int64_t micro) { return {micro * kMicroBatch, (micro + 1) * kMicroBatch}; }
  Batch samples(int64_t micro) const { return batch().slice(rows(micro)); }

  void backward(int64_t micro) {
    finished.clear();
    tower->backward(micro, gradient.slice(rows(micro)), [&](int index) {
      finished.push_back(spec->entries[index].name);
      const Buffer all = tower->parameters.gradients;
      const Range from_here{tower->parameters.layout().rows[index].begin, all.rows};
      if (micro == 1) said_to_be_final.push_back(to_vector<float>(all.slice(from_here)));
    });
  }

  std::unique_ptr<Collectives> ranks_ = make_collectives(Communicator::self(), device());
  StepInputs inputs_{device(), {.step = 5}};
  Array pixels_;
  Array tokens_;

 public:
  std::vector<int64_t> counts{2, 4, 3, 7, 2, 5};
  std::vector<int64_t> ids;  ///< [samples, kContext]
  std::shared_ptr<const TowerSpec> spec;
  std::unique_ptr<Tower> tower;
  Array embeddings;
  Array gradient;
  std::vector<std::string> finished;     ///< in the last backward pass
  std::vector<Floats> said_to_be_final;  ///< the ends of the flat gradients, as they were at those calls
};

Keys trained_names(const TowerSpec& spec) {
  Keys names;
  for (const Entry& entry : spec.entries) {
    if (entry.role == Entry::Role::kTrained && !entry.name.starts_with("visual.")) names.push_back(entry.name);
  }
  return names;
}

TEST(TwoTowers, GoingForwardTwiceChangesNoBit) {
  for (const char* key : {"seed=1", "backbone.recompute=true", "train.precision=bf16", "train.precision=fp16",
                          "backbone.freeze_norm_stats=true", "backbone.lock=[visual]"}) {
    SCOPED_TRACE(key);
    Trial once({key});
    Trial twice({key});
    EXPECT_EQ(to_vector<float>(once.step().embeddings), to_vector<float>(twice.step_in_halves().embeddings));
    EXPECT_EQ(once.statistics(), twice.statistics());
    EXPECT_THAT(twice.gradient_of("out.weight"), Not(testing::Contains(0)));
    EXPECT_THAT(twice.gradients(), Pointwise(FloatNear(on_real_gpu() ? 0.1 : 0), once.gradients()));
  }
}

TEST(TwoTowers, TheSecondSideAddsNoStatisticsOfTheFirst) {
  EXPECT_EQ(Trial().step().statistics(), Trial({"objective=classes"}).step().statistics());
}

TEST(TwoTowers, TheSidesDrawDifferentNumbersAtTheSameNode) {
  const Floats rows = to_vector<float>(Trial().step().embeddings);
  std::set<float> drawn;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (i % kDimensions >= kFeatures) drawn.insert(rows[i]);
  }
  EXPECT_EQ(drawn.size(), rows.size() / 2);
}

TEST(TwoTowers, TheTablesGradientIsTheSumOverTheTokens) {
  Trial trial({}, with_quiet_text());
  const Floats out = to_vector<float>(trial.tower->parameters.value(trial.entry("out.weight")));
  const Floats given = to_vector<float>(trial.gradient);
  Floats expected((kEnd + 1) * kWidth);
  for (int64_t sample = 0; sample < std::ssize(trial.counts); ++sample) {
    for (int64_t place = 0; place < trial.counts[sample]; ++place) {
      float* row = &expected[trial.ids[sample * kContext + place] * kWidth];
      for (int64_t i = 0; i < kFeatures * kWidth; ++i) {
        row[i % kWidth] += given[(2 * sample + 1) * kDimensions + i / kWidth] * out[i];
      }
    }
  }
  EXPECT_THAT(trial.step().gradient_of("table.weight"), Pointwise(FloatNear(1e-4), expected));
}

TEST(TwoTowers, NoGradientChangesAfterItIsSaidToBeFinal) {
  Trial trial;
  const Floats all = trial.step().gradients();
  EXPECT_THAT(trial.finished, ElementsAre("logit_bias", "logit_scale", "out.weight", "out.bias", "positions",
                                          "table.weight", "visual.out.weight", "visual.out.bias", "visual.norm.weight",
                                          "visual.norm.bias", "visual.stem.weight", "visual.stem.bias"));
  for (const Floats& end : trial.said_to_be_final) EXPECT_EQ(end, Floats(all.end() - std::ssize(end), all.end()));
}

TEST(TwoTowers, OnlyWhatTheObjectiveReadsIsTrained) {
  EXPECT_THAT(trained_names(*spec_of({"backbone.lock=[logit_scale, out]"})),
              UnorderedElementsAre("positions", "table.weight", "logit_bias"));
  EXPECT_THAT(trained_names(*spec_of({"objective=clip"})),
              UnorderedElementsAre("positions", "table.weight", "out.weight", "out.bias", "logit_scale"));
  EXPECT_THAT(trained_names(*spec_of({"objective=classes"})), testing::IsEmpty());
  EXPECT_EQ(spec_of({})->fields.back().name, kTokens);
  EXPECT_EQ(spec_of({"objective=classes"})->fields.back().name, kPixels);
}

TEST(TwoTowers, ThePositionsCountAsAVector) {
  const Trial trial;
  EXPECT_EQ(trial.spec->entries[trial.entry("positions")].group(), ParameterGroup::kVectors);
  EXPECT_EQ(trial.spec->entries[trial.entry("table.weight")].group(), ParameterGroup::kMatrices);
}

TEST(TwoTowers, ASideWithNothingToTrainHoldsNothing) {
  const auto held = [](const Keys& keys) { return spec_of(keys)->cost(deck_of(keys), Space::kHost).activation_bytes; };
  const int64_t by_images = held({"objective=classes"});
  const int64_t by_text = held({"backbone.lock=[visual]"});
  EXPECT_GT(by_text, kMicroBatch * kContext * 8);
  EXPECT_NEAR(held({}), by_images + by_text, 2);
  EXPECT_EQ(held({"backbone.lock=[visual, table, positions, out]"}), 0);
  EXPECT_THAT(Trial({"backbone.lock=[visual]"}).step().gradient_of("visual.out.weight"), Each(0));
}

TEST(TwoTowers, CuttingTheCaptionsChangesOnlyTheRounding) {
  Trial cut({"contrastive.cut_captions=always"}, with_quiet_text());
  Trial whole({"contrastive.cut_captions=never"}, with_quiet_text());
  EXPECT_THAT(to_vector<float>(cut.step().embeddings),
              Pointwise(FloatNear(1e-4), to_vector<float>(whole.step().embeddings)));
  EXPECT_THAT(cut.gradients(), Pointwise(FloatNear(1e-4), whole.gradients()));
}

// Counts that are too low show where the tokens were cut: the end token is then missing.
TEST(TwoTowers, TheDeckAndTheModelDecideWhetherCaptionsAreCut) {
  const auto is_cut_in_training = [](const Keys& keys, std::string_view zip) {
    Trial honest(keys, zip);
    Trial misled(keys, zip);
    std::ranges::fill(misled.counts, 2);
    const bool is_cut = to_vector<float>(honest.step().embeddings) != to_vector<float>(misled.step().embeddings);
    EXPECT_NE(honest.tower->is_usual_step(honest.batch()), is_cut);
    return is_cut;
  };
  EXPECT_TRUE(is_cut_in_training({"contrastive.cut_captions=always"}, with_quiet_text()));
  EXPECT_FALSE(is_cut_in_training({"contrastive.cut_captions=always"}, golden_two_towers()));
  EXPECT_FALSE(is_cut_in_training({"contrastive.cut_captions=never"}, with_quiet_text()));
  EXPECT_TRUE(is_cut_in_training({"train.graphs=false"}, with_quiet_text()));
  EXPECT_EQ(is_cut_in_training({}, with_quiet_text()), device().space == Space::kHost);

  const auto is_cut_in_evaluation = [](const Keys& keys) {
    Trial trial(keys);
    const Array embeddings(device(), DType::kFloat32, std::ssize(trial.counts), kDimensions);
    trial.tower->embed_text(trial.batch(), embeddings);
    const Floats honest = to_vector<float>(embeddings);
    std::ranges::fill(trial.counts, 2);
    trial.tower->embed_text(trial.batch(), embeddings);
    return honest != to_vector<float>(embeddings);
  };
  EXPECT_TRUE(is_cut_in_evaluation({}));
  EXPECT_FALSE(is_cut_in_evaluation({"contrastive.cut_captions=never"}));
}

TEST(TwoTowers, ACutReachesTheLongestCaptionAndHasFewLengths) {
  const std::shared_ptr<const exported::Model> model = read_program(golden_two_towers());
  const auto length_for = [&](const std::vector<int64_t>& counts, int64_t context) {
    return model->text ? exported::cut_length(*model->text, host_buffer(counts), context) : 0;
  };
  EXPECT_EQ(length_for({2, 4}, 12), 4);
  EXPECT_EQ(length_for({2, 5, 3}, 12), 8);
  EXPECT_EQ(length_for({9}, 11), 11);
}

TEST(TwoTowers, OneCaptionIsEmbeddedAsItIsAmongOthers) {
  const Trial trial;
  const Array all(device(), DType::kFloat32, std::ssize(trial.counts), kDimensions);
  const Array one(device(), DType::kFloat32, 1, kDimensions);
  trial.tower->embed_text(trial.batch(), all);
  trial.tower->embed_text(trial.batch().slice({4, 5}), one);
  EXPECT_THAT(to_vector<float>(one), Pointwise(FloatNear(1e-4), to_vector<float>(all.slice({4, 5}))));
}

TEST(TwoTowers, ADeckThatNeedsWhatTheModelLacksIsRefused) {
  const std::string unbiased = changed(pt2::kDescriptionMember, "/text/bias", nullptr);
  EXPECT_THAT([&] { spec_of({}, unbiased); }, fails_with("siglip", "m.pt2 has none", "throng-import --siglip"));
  EXPECT_THAT([] { spec_of({}, golden_program()); }, fails_with("objective", "needs a text tower", "open_clip:"));
  EXPECT_THAT([] { spec_of({"objective=classes", "validation.captions=[set]"}, golden_program()); },
              fails_with("validation.captions", "needs a text tower"));
  EXPECT_THAT([] { tower_spec(deck_with({"objective=clip"})); }, fails_with("native network", "backbone.init"));
}

TEST(TwoTowers, AFileWhosePartsDoNotFitIsRefused) {
  const auto opening = [](const char* member, const char* place, const Json& value) {
    return [zip = changed(member, place, value)] { spec_of({}, zip); };
  };
  EXPECT_THAT(opening(pt2::kTokenizerMember, "/vocabulary", kEnd + 2), fails_with("515 tokens", "only 514"));
  EXPECT_THAT(opening(pt2::kTokenizerMember, "/context", kContext + 1), fails_with("13 tokens"));
  EXPECT_THAT(opening(pt2::kDescriptionMember, "/text/log_scale", "out.bias"), fails_with("out.bias", "one number"));
  EXPECT_THAT(opening(pt2::kDescriptionMember, "/no_decay/0", "gone"), fails_with("gone", "no weight"));
}

}  // namespace
}  // namespace throng::test
