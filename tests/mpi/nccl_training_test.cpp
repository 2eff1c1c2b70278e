// Whole training steps through the NCCL back end. The stand-in turns a missing wait into NaNs, a buffer reused too
// early into an error, and a schedule that counts on buffered sends into a deadlock.
#include <cmath>

#include "core/random.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"
#include "support/stand_in/stand_in.hpp"
#include "train/trainer.hpp"

namespace throng::test {
namespace {

constexpr int64_t kClasses = 50;
constexpr int64_t kSide = 16;

/// Seven micro-batches, which no number of ranks from 2 to 5 shares evenly.
Deck small_deck(std::vector<std::string> keys) {
  keys.insert(keys.begin(), {fmt::format("data.size={}", kSide), "backbone.arch=iresnet", "backbone.widths=[4,8]",
                             "backbone.depths=[1,1]", "backbone.embedding=8", "train.batch=28", "train.micro_batch=4",
                             "head.sample_rate=0.5", "head.scale=16", "optimizer.clip=0"});
  return deck_with(keys);
}

/// The loss and the gradient's norm of three steps.
std::vector<double> trace(const Deck& deck, const Communicator& ranks, const CollectivesFactory& make) {
  const Layout layout(deck, std::vector<int64_t>(ranks.size()));
  Trainer trainer(deck, model_spec(deck), layout, kClasses, ranks, device(), make);
  const Range mine = layout.has_backbone(ranks.rank()) ? layout.samples(ranks.rank()) : Range{};
  std::vector<uint8_t> pixels(deck.train.batch * kSide * kSide * 3);
  std::vector<int64_t> labels(deck.train.batch);
  std::vector<double> values;
  for (int64_t step = 1; step <= 3; ++step) {
    const Random random(1, "batch", step);
    for (int64_t i = 0; i < std::ssize(pixels); ++i) pixels[i] = random.below(i, 256);
    for (int64_t i = 0; i < std::ssize(labels); ++i) labels[i] = random.below(-1 - i, kClasses);
    const Batch whole{{{kPixels, host_buffer(pixels, kSide * kSide * 3)}, {kLabel, host_buffer(labels)}}};
    const StepStatus status = trainer.step(step, whole.slice(mine), 0.001, [] { return Requests{}; });
    values.insert(values.end(), {status.loss, status.gradient_norm});
  }
  return values;
}

void expect_as_on_one_rank(const std::vector<std::string>& keys, double tolerance = 1e-4) {
  SCOPED_TRACE(testing::PrintToString(keys));
  const std::vector<double> wanted = trace(small_deck({}), Communicator::self(), make_collectives);
  for (const Launches launches : {Launches::kReturnAtOnce, Launches::kBlockUntilDone}) {
    const std::vector<double> got = trace(small_deck(keys), world(), [&](const Communicator& ranks, const Device&) {
      return make_stand_in_collectives(ranks, launches);
    });
    for (size_t i = 0; i < wanted.size(); ++i) EXPECT_NEAR(got[i], wanted[i], tolerance * wanted[i]) << i;
  }
}

TEST(NcclTraining, SharedLayoutMatchesOneRank) {
  expect_as_on_one_rank({"layout.wave=1"});
  expect_as_on_one_rank({"layout.wave=2", "train.bf16_gradients=true"}, 2e-2);
}

TEST(NcclTraining, EverySplitLayoutMatchesOneRank) {
  if (world().size() == 1) GTEST_SKIP();
  for (int head_ranks = 1; head_ranks < world().size(); ++head_ranks) {
    for (const char* wave : {"layout.wave=1", "layout.wave=2", "layout.wave=3"}) {
      expect_as_on_one_rank({fmt::format("layout.head_ranks={}", head_ranks), wave});
    }
  }
}

}  // namespace
}  // namespace throng::test
