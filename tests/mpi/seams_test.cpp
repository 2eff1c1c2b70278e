// A tower and an objective that src/ does not know are planned, trained, validated, checkpointed, resumed and exported.
#include <fstream>
#include <numeric>

#include "formats/tensors/tensor_file.hpp"
#include "plan/advice.hpp"
#include "run/planning/job_plan.hpp"
#include "run/training_run.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/numbered_shards.hpp"
#include "support/toy_model.hpp"
#include "tower/tower_checkpoint.hpp"

namespace throng::test {
namespace {

// A step takes all 28 images, in 7 micro-batches, which no number of ranks from 2 to 5 shares evenly.
constexpr ShardShape kShards{.shards = 2, .images = 14, .image_bytes = 800, .classes = 5};
constexpr int64_t kImages = 28;
constexpr int64_t kDimensions = 3;
constexpr int64_t kInputs = 16 * 16 * 3;
constexpr double kRate = 0.1;

/// Each row is [kInputs weights, the bias, the objective's shift].
using State = std::vector<double>;
constexpr int64_t kRow = kInputs + 2;

State state_in(const Path& path, const TowerSpec& tower) {
  const CheckpointReader checkpoint(path);
  const Weights weights = read_stored_weights(checkpoint, tower.entries);
  std::vector<double> shift(kDimensions);
  checkpoint.read_whole(ToyObjective::kShift, host_buffer(shift));
  State state;
  for (int64_t row = 0; row < kDimensions; ++row) {
    std::copy_n(weights.values[0].begin() + row * kInputs, kInputs, std::back_inserter(state));
    state.insert(state.end(), {weights.values[1][row], shift[row]});
  }
  return state;
}

/// Gradient descent on the whole set, with momentum for the tower, from the definitions. Returns the losses.
std::vector<double> descend_plainly(State& state, int64_t steps) {
  std::vector<double> losses(steps);
  State velocity(state.size());
  for (double& loss : losses) {
    State gradient(state.size());
    for (int64_t image = 0; image < kImages; ++image) {
      const double pixel = static_cast<double>(image) / 255;
      for (int64_t row = 0; row < kDimensions; ++row) {
        const double* values = &state[row * kRow];
        const double corner = image % kShards.classes % kDimensions == row ? 1 : 0;
        const double error =
            std::accumulate(values, values + kInputs, 0.0) * pixel + values[kInputs] - values[kInputs + 1] - corner;
        loss += error * error / 2 / kImages;
        for (int64_t j = 0; j < kRow; ++j)
          gradient[row * kRow + j] += error / kImages * (j < kInputs ? pixel : (j == kInputs ? 1 : -1));
      }
    }
    for (size_t i = 0; i < state.size(); ++i) {
      velocity[i] = (i % kRow == kRow - 1 ? 0 : 0.9 * velocity[i]) + gradient[i];
      state[i] -= kRate * velocity[i];
    }
  }
  return losses;
}

class Seams : public testing::Test {
 protected:
  Seams() {
    world().agree_on_root([&] { write_numbered_shards(folder_ / "data", kShards); });
  }

  Deck deck(const std::string& run, std::vector<std::string> keys = {}) const {
    keys.insert(keys.begin(),
                {"data.train=" + (folder_ / "data").string(), "output=" + (folder_ / run).string(), "data.size=16",
                 "backbone.embedding=3", "train.batch=28", "train.micro_batch=4", "train.epochs=6", "optimizer.lr=0.1",
                 "optimizer.schedule=constant", "optimizer.clip=0", "optimizer.weight_decay=0", "log.every_steps=1"});
    return deck_with(keys);
  }

  nlohmann::json train_on(const Communicator& ranks, const Deck& run) {
    return train(run, toy_model(run), {}, ranks, device(), io_).summary;
  }

  State trained(const Deck& run) {
    return state_in(train_on(world(), run).at("checkpoint").get<std::string>(), ToyTowerSpec(run));
  }

  Path folder_ = scratch_folder();
  IoQueue io_{/*threaded=*/true};
};

TEST_F(Seams, ThePlanHasTheToysOwnCosts) {
  const auto job_of = [](const Deck& run) {
    return describe_job(run, toy_model(run), {}, nodes_of_ranks(3, 3), Space::kHost);
  };
  const MemoryPlan plan(job_of(deck("run", {"layout.wave=2"})));
  std::map<std::string, int64_t> parts;
  for (const MemoryPart& part : plan.ranks[0].parts) parts[part.name] = part.bytes;
  EXPECT_EQ(plan.costs.parameters, kDimensions * (kInputs + 1));
  EXPECT_EQ(parts["backbone"], 3 * (9 + 1) * 256 * 4);  // weights, gradients and momentum, in rows of 256
  EXPECT_EQ(parts["activations"], 2 * 4 * ToyTowerSpec::kActivationBytesPerSample);
  EXPECT_EQ(parts["head"], kDimensions * 8);
  EXPECT_EQ(parts["head work"], 4 * 8 + 2 * 16 * kDimensions * 4);  // with two waves' embeddings and gradients
  EXPECT_THAT([&] { MemoryPlan(job_of(deck("run", {"layout.head_ranks=1"}))); }, fails_with("toy objective"));
  EXPECT_FALSE(recommend_split(job_of(deck("run")), {}).has_value());
}

TEST_F(Seams, TrainingFollowsPlainGradientDescent) {
  State expected = trained(deck("start", {"optimizer.lr=0", "train.epochs=1"}));
  const std::vector<double> losses = descend_plainly(expected, 6);
  for (const std::string wave : {"1", "2"}) {
    EXPECT_THAT(trained(deck(wave, {"layout.wave=" + wave})), testing::Pointwise(testing::DoubleNear(1e-6), expected));
    std::ifstream metrics(folder_ / wave / "metrics.jsonl");
    std::string line;
    for (const double loss : losses) {
      ASSERT_TRUE(std::getline(metrics, line));
      EXPECT_NEAR(nlohmann::json::parse(line).at("loss").get<double>(), loss, 1e-6);
    }
    EXPECT_NE(nlohmann::json::parse(line).at("first_shift"), 0);
  }
}

TEST_F(Seams, AResumedRunIsExactOnTheSameRanksAndCloseOnOthers) {
  const State whole = trained(deck("whole"));
  train_on(world(), deck("same", {"train.max_steps=3"}));
  const nlohmann::json resumed = train_on(world(), deck("same"));
  EXPECT_EQ(resumed.at("resumed_from"), 3);
  EXPECT_EQ(state_in(resumed.at("checkpoint").get<std::string>(), ToyTowerSpec(deck("same"))), whole);

  if (world().is_root()) train_on(Communicator::self(), deck("moved", {"train.max_steps=3"}));
  world().barrier();
  EXPECT_THAT(trained(deck("moved")), testing::Pointwise(testing::DoubleNear(1e-6), whole));
}

TEST_F(Seams, ValidationAsksTheTowerAndTheObjective) {
  const std::string data = (folder_ / "data").string();
  const nlohmann::json summary =
      train_on(world(), deck("run", {"train.epochs=1", "validation.retrieval=['" + data + "']"}));
  // The embeddings lie along a line in the images' order, so each one's neighbours have the labels before and after.
  if (world().is_root()) {
    EXPECT_EQ(summary.at("validation").at("data").at("R@1"), 0);
    EXPECT_EQ(summary.at("validation").at("data").at("R@10"), 1);
  }
  EXPECT_THAT([&] { train_on(world(), deck("other", {"validation.classification=['" + data + "']"})); },
              fails_with<AgreedError>("needs an objective that learns classes"));
}

TEST_F(Seams, ExportWritesTheToysStateDict) {
  const Deck run = deck("run", {"train.epochs=1"});
  const CheckpointReader checkpoint(train_on(world(), run).at("checkpoint").get<std::string>());
  if (!world().is_root()) return;
  const std::shared_ptr<const TowerSpec> tower = toy_model(run).tower;
  const Model model{tower, read_stored_weights(checkpoint, tower->entries)};
  export_model(model, {}, folder_ / "toy.safetensors");
  const TensorFile file = open_tensor_file(folder_ / "toy.safetensors", "the export");
  std::vector<float> weights(kDimensions * kInputs);
  file.read(*file.find("toy.weight"), {0, kDimensions}, weights);
  EXPECT_EQ(weights, model.weights.values[0]);
  EXPECT_EQ(file.metadata.at("architecture"), "toy");
  EXPECT_THAT([&] { export_model(model, {}, folder_ / "toy.onnx"); }, fails_with("toy cannot be written as ONNX"));
}

}  // namespace
}  // namespace throng::test
