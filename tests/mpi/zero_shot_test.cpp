#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "comm/gather.hpp"
#include "eval/embed/caption_embedding.hpp"
#include "eval/embed/image_embedder.hpp"
#include "eval/zero_shot/classifier.hpp"
#include "formats/text/tokenizer.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using test::device;
using test::world;

constexpr int64_t kDimensions = 8;

/// A token for each byte, and room for ten of them.
std::shared_ptr<const Tokenizer> byte_tokenizer() {
  nlohmann::json definition = nlohmann::json::parse(R"({
    "version": 1, "kind": "SimpleTokenizer", "context": 12, "vocabulary": 514, "start": 512, "end": 513,
    "lower_case": true, "punctuation": {}, "replacements": {}, "entities": {}, "closed_entities": {},
    "numbered_entities": {}, "literals": [], "special_ids": {}, "merges": [],
    "classes": {"named": [[0, 55296]], "controls": [[0, 9]], "digits": [[48, 58]], "spaces": [[32, 33]],
                "letters": [[65, 91], [97, 123]], "numbers": [[48, 58]], "symbols": [[33, 48]]}})");
  std::vector<int64_t> ids(256);
  std::iota(ids.begin(), ids.end(), 0);
  definition["byte_ids"] = ids;
  std::iota(ids.begin(), ids.end(), 256);
  definition["last_byte_ids"] = ids;
  return std::make_shared<Tokenizer>(definition.dump(), "the test's");
}

std::vector<float> random_row(std::span<const int32_t> seeds) {
  std::seed_seq sequence(seeds.begin(), seeds.end());
  std::minstd_rand random(sequence);
  std::vector<float> row(kDimensions);
  for (float& value : row) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return row;
}

std::vector<float> unit(std::vector<float> row) {
  normalise(row);
  return row;
}

struct TextSpec final : TowerSpec {
  TextSpec() {
    dimensions = kDimensions;
    entries = {{.name = "unused", .shape = {1}}};
  }
  TowerCost cost(const Deck& /*deck*/, Space /*space*/) const override { return {}; }
  TowerCost evaluation_cost(Precision /*precision*/, Space /*space*/, int64_t /*samples*/) const override { return {}; }
  std::unique_ptr<Tower> for_training(const Deck& /*deck*/, const Device& /*device*/,
                                      Collectives& /*ranks*/) const override {
    return nullptr;
  }
  std::unique_ptr<Tower> for_evaluation(Precision /*precision*/, const Device& /*device*/) const override {
    return nullptr;
  }
};

/// Embeds a caption as random_row() of its tokens. Each caption that it has seen before adds `drift`, as rounding
/// might.
class TextTower final : public Tower {
 public:
  explicit TextTower(float drift)
      : Tower(TextSpec(), DType::kFloat32, device(), Parameters::Use::kEvaluation), drift_(drift) {}

  void embed_text(const Batch& samples, Buffer embeddings) override {
    const std::vector<int64_t> tokens = to_vector<int64_t>(samples[kTokens]);
    std::vector<float> values;
    for (int64_t i = 0; i < embeddings.rows; ++i) {
      const auto row = std::span(tokens).subspan(i * samples[kTokens].columns, samples[kTokenCount].as<int64_t>()[i]);
      for (const float value : random_row(std::vector<int32_t>(row.begin(), row.end()))) {
        values.push_back(value + drift_ * static_cast<float>(seen));
      }
      ++seen;
    }
    copy(host_buffer(values, kDimensions), embeddings);
  }
  void embed(const Batch& /*samples*/, Buffer /*embeddings*/) override { FAIL(); }
  void forward(const StepInputs& /*inputs*/, int64_t /*micro*/, const Batch& /*samples*/,
               Buffer /*embeddings*/) override {
    FAIL();
  }
  void backward(int64_t /*micro*/, Buffer /*gradient*/, const std::function<void(int)>& /*finished*/) override {
    FAIL();
  }

  int64_t seen = 0;

 private:
  float drift_;
};

TEST(CaptionEmbeddings, EmbedEqualCaptionsOnceAndReturnThemToTheirRows) {
  // One caption recurs more often than a batch may keep waiting, in two spellings. The longest is cut.
  constexpr int64_t kRows = 3001;
  const auto text_of = [](int64_t row) -> std::string {
    if (row % 2 == 0) return row % 4 == 0 ? "same" : "SAME";
    return row == 7 ? "far too long to fit" : std::to_string(row % 200);
  };
  TextTower tower(1e-6F);
  TextEmbedder embedder(tower, byte_tokenizer(), 7, device());
  std::string text;
  const auto read = [&](int64_t index) {
    const int64_t row = index * 17 % kRows;
    return CaptionRow{row, row + 5, text = text_of(row)};
  };
  CaptionEmbeddings embedded(kRows, read, embedder, world(), test::scratch_folder() / "scratch");
  EXPECT_EQ(embedded.cut(), 1);
  EXPECT_EQ(world().all_reduce(tower.seen, Reduction::kSum), 102);

  std::vector<float> mine;
  int64_t next = embedded.rows().begin;
  embedded.drain([&](const CaptionRow& caption, std::span<const float> embedding) {
    EXPECT_EQ(std::tuple(caption.row, caption.label, std::string(caption.text)),
              std::tuple(next, next + 5, text_of(next)));
    mine.insert(mine.end(), embedding.begin(), embedding.end());
    ++next;
  });
  const std::vector<float> all = gather_rows(world(), mine, kDimensions);
  ASSERT_EQ(std::ssize(all), kRows * kDimensions);
  std::map<std::vector<int32_t>, std::vector<float>> first;
  for (int64_t row = 0; row < kRows; ++row) {
    const std::vector<float> embedding(all.begin() + row * kDimensions, all.begin() + (row + 1) * kDimensions);
    const std::vector<int32_t> ids = embedder.tokenise(text_of(row)).ids;
    ASSERT_THAT(embedding, testing::Pointwise(testing::FloatNear(1e-3), unit(random_row(ids)))) << row;
    ASSERT_EQ(embedding, first.emplace(ids, embedding).first->second) << row;
  }
}

TEST(ZeroShotClassifier, AgreesWithAPlainRankingBeyondOneTileAndOneBlock) {
  constexpr int64_t kClasses = 2100;
  TextTower tower(0);
  TextEmbedder embedder(tower, byte_tokenizer(), 64, device());
  const std::vector templates{PromptTemplate("a {}"), PromptTemplate("{} b")};
  std::vector<Candidate> candidates;
  std::vector<std::vector<float>> vectors;
  for (int64_t label = 0; label < kClasses; ++label) {
    const std::string words = std::to_string(label % 2090);  // the last ten repeat the first
    candidates.push_back({words, words, label});
    std::vector<float> sum(kDimensions);
    for (const PromptTemplate& one : templates) {
      std::ranges::transform(sum, unit(random_row(embedder.tokenise(one.filled(words)).ids)), sum.begin(),
                             std::plus<>());
    }
    vectors.push_back(unit(sum));
  }

  // Each image lies near its class. The last rank has them all, so the others only serve.
  const int32_t images = world().rank() == world().size() - 1 ? kClasses : 0;
  std::vector<float> embeddings;
  std::vector<int64_t> labels;
  for (int32_t image = 0; image < images; ++image) {
    std::vector<float> row = random_row(std::span(&image, 1));
    std::ranges::transform(row, vectors[image], row.begin(),
                           [](float noise, float value) { return 0.4F * noise + value; });
    std::ranges::copy(unit(row), std::back_inserter(embeddings));
    labels.push_back(image);
  }
  ZeroShotClassifier classifier(candidates, templates, embedder, kClasses, world(), device());
  const std::vector<Prediction> predictions = classifier.predict(host_buffer(embeddings, kDimensions), labels);

  ASSERT_EQ(std::ssize(predictions), images);
  std::map<int64_t, int64_t> at_place;
  for (int64_t image = 0; image < images; ++image) {
    std::vector<double> scores;
    scores.reserve(kClasses);
    for (const std::vector<float>& one : vectors) {
      scores.push_back(std::inner_product(one.begin(), one.end(), &embeddings[image * kDimensions], 0.0));
    }
    int64_t place = 1;
    for (int64_t other = 0; other < kClasses; ++other) {
      place += scores[other] > scores[image] || (scores[other] == scores[image] && other < image) ? 1 : 0;
    }
    ASSERT_EQ(predictions[image].candidate, std::ranges::max_element(scores) - scores.begin()) << image;
    ASSERT_NEAR(predictions[image].score, std::ranges::max(scores), 1e-6) << image;
    ASSERT_EQ(predictions[image].place, place <= kListedClasses ? place : 0) << image;
    ++at_place[predictions[image].place];
  }
  EXPECT_EQ(std::ssize(at_place), images > 0 ? kListedClasses + 1 : 0);
}

}  // namespace
}  // namespace throng
