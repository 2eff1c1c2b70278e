#include <rapidcheck/gtest.h>

#include <algorithm>
#include <deque>
#include <set>
#include <sstream>

#include "objective/classes/hand_over.hpp"
#include "plan/advice.hpp"
#include "plan/learning_rate.hpp"
#include "support/decks.hpp"
#include "support/fixture.hpp"

namespace throng {
namespace {

using test::deck_with;
using test::fails_with;
using Kind = Task::Kind;
using Content = Message::Content;

Layout layout_of(const std::vector<std::string>& keys, int ranks, int per_node = 4) {
  return {deck_with(keys), nodes_of_ranks(ranks, per_node)};
}

TEST(Layout, GivesTheHeadTheLastNodes) {
  const Layout layout = layout_of({"layout.head_nodes=1", "train.micro_batch=32"}, 11);
  EXPECT_EQ(layout.backbone_ranks(), 8);
  EXPECT_EQ(layout.head_ranks(), 3);
  EXPECT_EQ(layout.wave(), 2);
}

TEST(Layout, RefusesWhatCannotRunAndSaysWhatWould) {
  EXPECT_THAT([] { layout_of({"train.batch=128", "train.micro_batch=64"}, 3); },
              fails_with("train.micro_batch = 32 would serve"));
  EXPECT_THAT([] { layout_of({"train.batch=2"}, 2); }, fails_with("Raise train.batch"));
  EXPECT_THAT([] { layout_of({"layout.head_ranks=2"}, 2); }, fails_with("no rank for the backbone"));
  EXPECT_THAT([] { layout_of({"layout.head_nodes=1"}, 4); }, fails_with("no node for the backbone"));
  EXPECT_THAT([] { layout_of({"backbone.sync_batch_norm=true"}, 3); }, fails_with("one even wave"));
  EXPECT_THAT([] { Layout(deck_with({"layout.head_nodes=1"}), std::vector<int64_t>{0, 1, 0, 1}); },
              fails_with("node by node"));
}

/// Runs all ranks' schedules as the harshest back end would: a rank's groups run one after another, and a message moves
/// only while both of its ends are in the running group.
class Simulator {
 public:
  explicit Simulator(const Layout& layout, std::vector<std::vector<Task>> schedules) : layout_(layout) {
    for (auto& tasks : schedules) ranks_.push_back({{tasks.begin(), tasks.end()}});
  }

  bool completes() {
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < layout_.ranks(); ++rank) moved = compute(rank) || transfer(rank) || moved;
    }
    return std::ranges::all_of(ranks_, [](const Rank& rank) { return rank.tasks.empty() && rank.groups.empty(); });
  }

  int64_t backwards() const { return backwards_; }

 private:
  struct Rank {
    std::deque<Task> tasks;
    std::deque<std::vector<Message>> groups;  ///< what is left of those that have not finished
    std::vector<std::vector<Message>> started;
    std::vector<Message> known;  ///< of the groups that were waited for
    std::set<int64_t> computed;
    int64_t held = 0;
    bool reducing = false;
  };

  bool knows(const Rank& rank, Content content, int64_t round, int from) const {
    return std::ranges::any_of(rank.known, [&](const Message& message) {
      return message.content == content && message.round == round && (from < 0 || message.from == from);
    });
  }

  bool compute(int index) {
    Rank& rank = ranks_[index];
    if (rank.tasks.empty()) return false;
    const Task& task = rank.tasks.front();
    if (task.kind == Kind::kWait) {
      if (task.index >= std::ssize(rank.started) - std::ssize(rank.groups)) return false;
      rank.known.insert(rank.known.end(), rank.started[task.index].begin(), rank.started[task.index].end());
    } else if (task.kind == Kind::kStart) {
      RC_ASSERT(!rank.reducing && task.index == std::ssize(rank.started));
      for (const Message& message : task.messages)
        RC_ASSERT(message.from != index || rank.computed.contains(message.round));
      rank.started.push_back(task.messages);
      rank.groups.push_back(task.messages);
    } else if (task.kind == Kind::kBackward) {
      RC_ASSERT(knows(rank, Content::kGradient, task.index, -1) && !rank.reducing);
      rank.reducing = task.is_last;
      --rank.held;
      ++backwards_;
    } else {
      for (int from = 0; task.kind == Kind::kHead && from < layout_.backbone_ranks(); ++from) {
        RC_ASSERT(task.index >= layout_.micro_batches(from).size() ||
                  knows(rank, Content::kEmbeddings, task.index, from));
      }
      RC_ASSERT(task.kind == Kind::kHead || ++rank.held <= layout_.wave());
      rank.computed.insert(task.index);
    }
    rank.tasks.pop_front();
    return true;
  }

  bool transfer(int index) {
    auto& mine = ranks_[index].groups;
    if (mine.empty()) return false;
    if (mine.front().empty()) return mine.pop_front(), true;
    for (const Message message : mine.front()) {
      auto& theirs = ranks_[message.from == index ? message.to : message.from].groups;
      if (theirs.empty() || std::erase(theirs.front(), message) == 0) continue;
      std::erase(mine.front(), message);
      return true;
    }
    return false;
  }

  const Layout& layout_;
  std::vector<Rank> ranks_;
  int64_t backwards_ = 0;
};

std::vector<std::vector<Task>> schedules_of(const Layout& layout) {
  std::vector<std::vector<Task>> all(layout.ranks());
  for (int rank = 0; rank < layout.ranks(); ++rank) all[rank] = step_schedule(layout, rank);
  return all;
}

RC_GTEST_PROP(StepSchedule, CompletesWithoutBuffering, ()) {
  const int backbones = *rc::gen::inRange(1, 6);
  const int heads = *rc::gen::inRange(1, 5);
  const int micro_batches = backbones + *rc::gen::inRange(0, 20);
  const Layout layout =
      layout_of({fmt::format("layout.head_ranks={}", heads), fmt::format("layout.wave={}", *rc::gen::inRange(0, 5)),
                 fmt::format("train.batch={}", 2 * micro_batches), "train.micro_batch=2"},
                backbones + heads);
  Simulator simulator(layout, schedules_of(layout));
  RC_ASSERT(simulator.completes());
  RC_ASSERT(simulator.backwards() == micro_batches);
}

TEST(StepSchedule, TheSimulatorSeesADeadlock) {
  const Layout layout = layout_of({"layout.head_ranks=1"}, 2);
  const auto start = [](int64_t index, Message message) { return Task{Kind::kStart, index, {message}}; };
  const Message up{Content::kEmbeddings, 0, 0, 1};
  const Message down{Content::kGradient, 9, 1, 0};
  const Task forward{Kind::kForward, 0};
  const Task head{Kind::kHead, 9};
  EXPECT_FALSE(
      Simulator(layout, {{forward, start(0, up), start(1, down)}, {head, start(0, down), start(1, up)}}).completes());
  EXPECT_TRUE(
      Simulator(layout, {{forward, start(0, up), start(1, down)}, {head, start(0, up), start(1, down)}}).completes());
}

TEST(StepSchedule, ARankThatRunsOutStillMeetsTheHeadAndHoldsItsGradientsBack) {
  const Layout layout = layout_of({"train.batch=6", "train.micro_batch=2"}, 2);
  const std::vector<Task> tasks = step_schedule(layout, 0);
  EXPECT_EQ(std::ranges::count(tasks, Kind::kHead, &Task::kind), 2);
  EXPECT_EQ(std::ranges::count(tasks, true, &Task::is_last), 0);
  EXPECT_TRUE(step_schedule(layout, 1).back().is_last);
}

TEST(LearningRate, WarmsUpAndDecays) {
  const auto rate = [](const char* schedule, int64_t step) {
    return learning_rate(deck_with({schedule, "optimizer.lr=0.4", "train.epochs=5", "optimizer.warmup_epochs=1",
                                    "optimizer.milestones=[2, 4]"}),
                         10, step);
  };
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=poly", 1), 0.04);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=poly", 11), 0.4);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=poly", 31), 0.1);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=cosine", 31), 0.2);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=step", 20), 0.4);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=step", 21), 0.04);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=step", 41), 0.004);
  EXPECT_DOUBLE_EQ(rate("optimizer.schedule=constant", 50), 0.4);
}

Job job_of(const std::vector<std::string>& keys, int64_t classes, int ranks) {
  return {deck_with(keys), classes, nodes_of_ranks(ranks, 8), Space::kCuda, [](const Deck& deck, const Layout& layout) {
            return LayerCosts{.activation_bytes = layout.micro_batch() * (deck.backbone.recompute ? 8 : 32) * kMiB,
                              .flops_per_image = 7e10};
          }};
}

TEST(Advice, NamesTheSmallestChangeThatFits) {
  EXPECT_THAT(how_to_fit(job_of({}, 1000, 1), {4 * kGiB}),
              testing::StartsWith("It fits with backbone.recompute=true."));
  EXPECT_EQ(how_to_fit(job_of({"head.sample_rate=0.1"}, 12'000'000, 1), {40 * kGiB}),
            "It fits with head.state=bf16, or as it is with 2 ranks.");
  EXPECT_THAT(how_to_fit(job_of({}, 1000, 1), {kGiB}), testing::StartsWith("Neither"));
}

TEST(Advice, CombinesRanksAndSettingsWhereNeitherIsEnough) {
  const std::vector<std::string> keys{"head.sample_rate=0.1"};
  const MemoryLimits limits{4 * kGiB};
  const std::string advice = how_to_fit(job_of(keys, 4'000'000, 1), limits);
  EXPECT_THAT(advice, testing::StartsWith("It fits with 4 ranks, together with "));
  std::vector<std::string> advised = keys;
  std::istringstream words(advice.substr(0, advice.size() - 1));
  for (std::string word; words >> word;) {
    if (word.find('=') != std::string::npos) advised.push_back(word);
  }
  EXPECT_TRUE(MemoryPlan(job_of(advised, 4'000'000, 4)).fits(limits));
  EXPECT_GE(deck_with(advised).train.micro_batch, 16);
}

TEST(Advice, SaysWhatASmallMicroBatchDoesToBatchNorm) {
  const int64_t at_eight =
      MemoryPlan(job_of({"train.micro_batch=8", "backbone.recompute=true"}, 1000, 1)).largest_rank_bytes();
  EXPECT_THAT(how_to_fit(job_of({}, 1000, 1), {at_eight}),
              testing::AllOf(testing::HasSubstr("train.micro_batch=8"), testing::HasSubstr("BatchNorm")));
  const int64_t at_sixteen =
      MemoryPlan(job_of({"train.micro_batch=16", "backbone.recompute=true"}, 1000, 1)).largest_rank_bytes();
  EXPECT_EQ(how_to_fit(job_of({}, 1000, 1), {at_sixteen}),
            "It fits with backbone.recompute=true train.micro_batch=16.");
  EXPECT_THAT([] { layout_of({"train.batch=4096"}, 1024); },
              fails_with("Raise train.batch to 131072", "train.micro_batch = 4 would serve. BatchNorm"));
  EXPECT_THAT([] { deck_with({"train.batch=2018", "train.micro_batch=128"}); }, fails_with("2 does. BatchNorm"));
}

TEST(HeadShape, SamplingStillSavesOnAThousandRanks) {
  const auto slots = [](const char* rate) {
    const Deck deck = deck_with({"train.batch=32768", "train.micro_batch=32", rate});
    return head_shape(deck, Layout(deck, nodes_of_ranks(1024, 4)), 2'059'906, 0, Space::kCuda).slots();
  };
  EXPECT_EQ(slots("head.sample_rate=1"), 2016);
  EXPECT_EQ(slots("head.sample_rate=0.2"), 512);  // 404 picks, and room for 80 labels where 32 are expected
}

TEST(Advice, TheClassLimitIsTheLastThatFits) {
  const int64_t limit = class_limit(job_of({}, 1, 4), {32 * kGiB});
  EXPECT_TRUE(MemoryPlan(job_of({}, limit, 4)).fits({32 * kGiB}));
  EXPECT_FALSE(MemoryPlan(job_of({}, limit + 4, 4)).fits({32 * kGiB}));
}

TEST(Advice, AHeavierHeadGetsMoreRanks) {
  const std::vector<std::string> keys{"train.batch=4096", "train.micro_batch=32", "head.sample_rate=0.2",
                                      "train.precision=bf16"};
  EXPECT_EQ(recommend_split(job_of(keys, 100'000, 17), {})->head_ranks, 1);
  EXPECT_GT(recommend_split(job_of(keys, 60'000'000, 17), {})->head_ranks, 4);
}

}  // namespace
}  // namespace throng
