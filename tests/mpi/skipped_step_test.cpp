// A value that is not finite on one rank alone makes every rank skip the step, and leaves no trace.
#include <cmath>

#include "core/random.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/toy_model.hpp"
#include "train/trainer.hpp"

namespace throng::test {
namespace {

constexpr int64_t kClasses = 20;
constexpr int64_t kInputs = 8 * 8 * 3;
constexpr int64_t kBadStep = 2;

struct Outcome {
  std::vector<StepStatus> steps;
  int64_t failed_steps = 0;  ///< just after kBadStep
  Weights weights;
};

Deck small_deck(std::vector<std::string> keys) {
  keys.insert(keys.begin(), {"data.size=8", "backbone.embedding=8", "train.batch=28", "train.micro_batch=4",
                             "head.margin=adaface", "head.sample_rate=0.5", "head.scale=8"});
  return deck_with(keys);
}

/// The toy tower under the real head.
Outcome run_steps(const Deck& deck, const std::vector<int64_t>& steps, const ToyFaults& faults = {}) {
  const Layout layout(deck, std::vector<int64_t>(world().size()));
  Trainer trainer(deck, {std::make_shared<ToyTowerSpec>(deck, faults), objective_spec(deck)}, layout, kClasses, world(),
                  device());
  std::vector<uint8_t> pixels(deck.train.batch * kInputs);
  std::vector<int64_t> labels(deck.train.batch);
  const Batch whole{{{kPixels, host_buffer(pixels, kInputs)}, {kLabel, host_buffer(labels)}}};
  Outcome outcome;
  for (const int64_t step : steps) {
    const Random random(1, "batch", step);
    for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = random.below(i, 256);
    for (int64_t i = 0; i < std::ssize(labels); ++i) labels[i] = random.below(-1 - i, kClasses);
    const Batch mine = trainer.tower() != nullptr ? whole.slice(layout.samples(world().rank())) : Batch{};
    outcome.steps.push_back(trainer.step(step, mine, 0.05, [] { return Requests{}; }));
    if (step == kBadStep) outcome.failed_steps = trainer.failed_steps();
  }
  if (trainer.tower() != nullptr) outcome.weights = trainer.tower()->parameters.to_host();
  return outcome;
}

Fault on_rank(int rank, float value) {
  return [=](int64_t step, Buffer values) {
    if (step == kBadStep && world().rank() == rank) fill(values.reshaped(2, 1).slice({1, 2}), value);
  };
}

void expect_no_trace(int head_ranks) {
  const Deck deck = small_deck({fmt::format("layout.head_ranks={}", head_ranks)});
  const Outcome without = run_steps(deck, {1, 3, 4});
  for (const int rank : {0, world().size() - head_ranks - 1}) {
    for (const ToyFaults& faults :
         {ToyFaults{.of_gradients = on_rank(rank, INFINITY)}, ToyFaults{.of_gradients = on_rank(rank, NAN)},
          ToyFaults{.of_embeddings = on_rank(rank, -INFINITY)}}) {
      const Outcome with = run_steps(deck, {1, 2, 3, 4}, faults);
      EXPECT_TRUE(with.steps[1].skipped);
      EXPECT_EQ(std::isfinite(with.steps[1].loss), !faults.of_embeddings);
      EXPECT_EQ(with.failed_steps, 1);
      EXPECT_FALSE(with.steps.back().skipped);
      EXPECT_EQ(with.steps.back().loss, without.steps.back().loss);
      EXPECT_EQ(with.weights.values, without.weights.values);
      EXPECT_EQ(with.weights.batches_tracked, without.weights.batches_tracked);
    }
  }
}

TEST(SkippedStep, LeavesNoTraceInEitherLayout) {
  expect_no_trace(/*head_ranks=*/0);
  if (world().size() > 1) expect_no_trace(/*head_ranks=*/1);
}

TEST(SkippedStep, HalvesTheLossScaleOnEveryRankAndIsNoFailure) {
  const Deck deck = small_deck({"train.precision=fp16", "train.loss_scale=64"});
  const Outcome with = run_steps(deck, {1, 2, 3}, {.of_gradients = on_rank(world().size() - 1, INFINITY)});
  EXPECT_EQ(with.steps[1].loss_scale, 64);
  EXPECT_EQ(with.steps[2].loss_scale, 32);
  EXPECT_EQ(with.failed_steps, 0);
  // A power of two scales without rounding, so the steps that count are those of a run with any other scale.
  const Outcome unscaled = run_steps(small_deck({"train.precision=fp16", "train.loss_scale=1"}), {1, 3});
  EXPECT_EQ(with.steps[2].gradient_norm, unscaled.steps[1].gradient_norm);
  EXPECT_EQ(with.weights.values, unscaled.weights.values);
}

}  // namespace
}  // namespace throng::test
